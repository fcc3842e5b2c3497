#!/bin/sh
# Writes the man page from the program's --help, and that of each command it lists.
# Usage: man-page.sh OUTPUT [EMULATOR...] MESHCAST
set -eu
exec >"$1"
shift

# Help is a usage, then paragraphs. A term is indented by two, and two spaces part it from its
# meaning, which may go on further indented. Other indented lines are shown as they are.
to_roff() {
    printf '%s\n' "$1" |
        sed 's/\\/\\e/g; s/-/\\-/g; s/'\''/\\(aq/g; s/^\./\\\&./; s/`\([^`]*\)`/\\fB\1\\fR/g; s/`//g' |
        awk '
        function enter(next_kind) {
            if (kind == next_kind) return
            if (kind == "verbatim") print ".fi"
            if (next_kind == "prose" || next_kind == "verbatim") print ".PP"
            if (next_kind == "verbatim") print ".nf"
            kind = next_kind
        }
        /^$/ { enter(""); next }
        sub(/^usage: /, "") { enter("verbatim"); print "\\fB" $0 "\\fR"; usage = NR; next }
        usage && usage == NR - 1 && sub(/^       /, "") { print "\\fB" $0 "\\fR"; usage = NR; next }
        /^  \\-/ || /^  [^ ]+( [^ ]+)?  / {
            enter("term")
            sub(/^  /, "")
            gap = index($0 "  ", "  ")
            print ".TP\n\\fB" substr($0, 1, gap - 1) "\\fR"
            $0 = substr($0, gap)
            if (sub(/^ +/, "\\\\\\&")) print
            next
        }
        kind == "term" && sub(/^   +/, "\\\\\\&") { print; next }
        { enter(/^ / ? "verbatim" : "prose"); print }
        END { enter("") }'
}

version=$("$@" --version)
overview=$("$@" --help)
cat <<END
.TH MESHCAST 1 "" "$version" "User Commands"
.nh
.ad l
.SH NAME
meshcast \\- a mesh of GPU workers behind one ZeroMQ endpoint
.SH DESCRIPTION
END
to_roff "$overview"
echo .SH COMMANDS
for command in $(printf '%s\n' "$overview" | sed -n 's/^  \([a-z][a-z-]*\)   *.*/\1/p'); do
    help=$("$@" "$command" --help)
    echo ".SS $command"
    to_roff "$help"
done
cat <<'END'
.SH EXIT STATUS
0 on success, 1 for a failed request or start, and 2 for a fault in the command line, an input file
or a config.
.SH SEE ALSO
The manual, configs and examples are in
.I share/doc/meshcast
under the installation's prefix, which for the Debian package is
.IR /usr .
END
