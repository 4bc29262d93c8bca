# Lays the `result NAME VALUE...` lines of the logs of KCore, KVM and perhaps pKVM side by side.
# The values are in order. Their median is compared, and their range is shown beside it.
FNR == 1 { file++ }
$1 == "result" {
    if (file == 1) names[++count] = $2
    value[$2, file] = $(3 + int((NF - 3) / 2))
    text[$2, file] = value[$2, file] (NF > 3 ? " (" $3 "-" $NF ")" : "")
}
END {
    printf "%-32s %16s %16s %8s %13s\n", unit " (emulated)", "KCore", "KVM", (file > 2 ? "pKVM" : ""), "KCore to KVM"
    for (i = 1; i <= count; i++) {
        name = names[i]
        printf "%-32s %16s %16s %8s %+12.0f%%\n", name, text[name, 1], text[name, 2], text[name, 3],
            100 * (value[name, 1] / value[name, 2] - 1)
    }
}
