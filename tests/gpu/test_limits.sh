#!/usr/bin/env bash
# Runs run.sh with a `timeout` that notes each step's limit, and runs nothing.
set -euo pipefail

budget=450
folder=$(mktemp -d)
trap 'rm -rf -- "$folder"' EXIT
cp -- "$(dirname -- "$0")/run.sh" "$folder"
cd -- "$folder"
tar -czf lib.tar.gz run.sh
cat >timeout <<'END'
#!/bin/sh
[ "$1" != --signal=INT ] || echo "$3" >>limits
END
for program in compute-sanitizer python3; do
    echo '#!/bin/sh' >"$program"
done
chmod +x timeout compute-sanitizer python3
SECONDS=0
OUT=$folder PATH=$folder:$PATH ./run.sh

# No step took time, so the last was left all of it.
last=$(tail -n 1 limits)
if ((last > budget || last < budget - SECONDS - 1)); then
    echo "the steps' limits add up to $last s, not $budget"
    exit 1
fi
