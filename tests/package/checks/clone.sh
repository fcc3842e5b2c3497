# The README's commands from a clone, with only git and make installed. It leaves the packages in /out.
# Debian: bookworm
rm -rf /out/*
for target in $CLONE_TARGETS; do
    rm -rf ~/meshcast && cd && clone
    make "$target"
done
grep '^CUDAToolkit_NVCC_EXECUTABLE:.*NOTFOUND' build/CMakeCache.txt
make deb wheel
test -z "$(git status --porcelain)"
cp -r build/*.deb build/*.whl build/client /out
