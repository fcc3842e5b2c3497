# The commands and options are those that the program's help lists.
function __meshcast_words
    set -l words (commandline -opc)
    if test (count $words) = 1
        meshcast --help | string replace -rf '^  ([a-z-]+)  +' '$1\t'
        echo --version
    else
        meshcast $words[2] --help 2>/dev/null | string match -r '^  -.*?(?=  |$)' | string match -ra -- '--[a-z0-9-]+'
    end
    echo --help
end
complete -c meshcast -n 'test (count (commandline -opc)) = 1' -f -a '(__meshcast_words)'
complete -c meshcast -n 'string match -q -- "-*" (commandline -ct)' -a '(__meshcast_words)'
