# CMake's FetchContent and pip, from a git URL, with no checkout.
# Debian: bookworm
clone
install_packages $(make_value BUILD_PACKAGES)
cd && rm -rf meshcast

cmake -S /package/parent -B /opt/parent -DURL=$url -DCOMMIT="$(git -C /srv/meshcast.git rev-parse HEAD)"
cmake --build /opt/parent -j "$(nproc)"
ctest --test-dir /opt/parent --output-on-failure --no-tests=error
test ! -e /opt/parent/CPackConfig.cmake -a ! -e /opt/parent/compile_commands.json

cmake --install /opt/parent --prefix /opt/prefix
rm -rf /opt/parent
run_job /opt/prefix/bin/meshcast "git+$url#subdirectory=clients/python"
/opt/venv/bin/python /package/own_mesh.py
