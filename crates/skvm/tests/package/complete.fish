# Prints what the completions in the file $argv[1] offer for the line $argv[2].
function skvm
end
source $argv[1]
complete --do-complete $argv[2]
true
