#compdef meshcast
# The commands and options are those that the program's help lists.
local program=${~words[1]}
local -a found
if (( CURRENT == 2 )); then
    found=(${(f)"$($program --help | sed -n 's/^  \([a-z][a-z-]*\)   */\1:/p')"} --help --version)
    _describe command found
elif [[ $PREFIX == -* ]]; then
    found=($($program $words[2] --help 2>/dev/null |
        sed -n 's/^  \(-.*\)/\1/p' | sed 's/  .*//' | grep -o -e '--[a-z][a-z0-9-]*') --help)
    _describe option found
else
    _files
fi
