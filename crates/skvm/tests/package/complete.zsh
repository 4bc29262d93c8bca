# Prints what the completions in the file $1 make of the line $2. zsh does that only on a terminal.
zmodload zsh/zpty
zpty shell zsh -f -i
zpty -w shell "fpath=(${1:h} \$fpath); autoload compinit; compinit -u -D; skvm() { echo got \$* end\$?; }"
zpty -w shell "$2"$'\t'
zpty -r shell screen '*end0*'
zpty -d shell
echo "${screen##*got }"
