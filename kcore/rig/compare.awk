# Lays the `result NAME VALUE` lines of the logs of KCore, KVM and perhaps pKVM side by side.
FNR == 1 { file++ }
$1 == "result" {
    if (file == 1) names[++count] = $2
    value[$2, file] = $3
}
END {
    printf "%-32s %8s %8s %8s %13s\n", unit " (emulated)", "KCore", "KVM", (file > 2 ? "pKVM" : ""), "KCore to KVM"
    for (i = 1; i <= count; i++) {
        name = names[i]
        printf "%-32s %8s %8s %8s %+12.0f%%\n", name, value[name, 1], value[name, 2], value[name, 3],
            100 * (value[name, 1] / value[name, 2] - 1)
    }
}
