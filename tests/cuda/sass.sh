#!/usr/bin/env bash
# Checks that the Hopper kernels' machine code has the instructions that they are written for.
# Usage: sass.sh OBJECT...
set -euo pipefail

if ! command -v cuobjdump >/dev/null || ! command -v nvdisasm >/dev/null; then
    echo "skipped: no cuobjdump and nvdisasm on PATH"
    exit 77
fi
code=$(for object; do cuobjdump --dump-sass "$object"; done | grep -E 'Function|UTMA|GMMA|F2FP|USET|LDL|STL')
failed=0

# expect KERNEL INSTANCES PATTERN...: so many instances match each pattern, and none spills.
expect() {
    local pattern found
    for pattern in "${@:3}" '!(LDL|STL)'; do
        found=$(awk -v kernel="[0-9]$1" -v pattern="${pattern#!}" '
            /Function :/ { name = $3 ~ kernel ? $3 : "" }
            name && $0 ~ "[ \t]" pattern && !seen[name]++ { count++ }
            END { print count + 0 }' <<<"$code")
        if [[ $pattern == !* && $found != 0 || $pattern != !* && $found != "$2" ]]; then
            echo "$1: $found of $2 instances have ${pattern#!}"
            failed=1
        fi
    done
}

expect copy_tma 1 UTMALDG.5D UTMASTG.5D
expect transpose_tma 4 UTMALDG UTMASTG
expect cast_tma 3 UTMALDG UTMASTG F2FP.SATFINITE.E4M3
expect cast_many_tma 3 UTMALDG UTMASTG UTMACCTL UTMACMDFLUSH
expect linear_wgmma 8 UTMALDG UTMASTG QGMMA

# The largest tile hands over registers. With fewer than 168 at the start, it would wait for ever.
expect linear_wgmma 2 USETMAXREG.DEALLOC USETMAXREG.TRY_ALLOC
registers=$(for object; do cuobjdump --dump-resource-usage "$object" 2>&1; done |
    grep -A1 'linear_sharedILi2ELi2E' | grep -o 'REG:[0-9]*' | sort -u)
if [[ $registers != REG:168 ]]; then
    echo "linear_wgmma: the largest tile starts with '$registers'"
    failed=1
fi
exit "$failed"
