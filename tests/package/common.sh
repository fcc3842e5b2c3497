# What the checks share. They start in an empty home folder, and /package is a copy of this one.
cd
url=file:///srv/meshcast.git

install_packages() {
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

clone() {
    git clone -q $url meshcast
    cd meshcast
}

# The value of a variable of the Makefile.
make_value() {
    make -s --eval "value: ; @echo \$($1)" value
}

# Builds with warnings as errors, then runs the C tests and the demo.
# Usage: build_and_test FOLDER CC CXX
build_and_test() {
    CC=$2 CXX=$3 make build-tests demo BUILD="$1" CMAKE_FLAGS=-DMESHCAST_WERROR=ON
    grep "^CMAKE_C_COMPILER:.*/$2\$" "$1/CMakeCache.txt"
    ctest --test-dir "$1" -j "$(nproc)" --output-on-failure
}

# Installs the Python client, and runs job.py on a mesh of four workers.
# Usage: run_job MESHCAST PIP_REQUIREMENT
run_job() {
    install_packages python3-venv
    python3 -m venv /opt/venv
    /opt/venv/bin/pip install -q "$2"
    git -C /srv/meshcast.git archive HEAD config/cpu4.yaml examples/with-mesh.sh | tar -x -C /opt
    test "$("$1" --version)" = "meshcast $(/opt/venv/bin/pip show meshcast | sed -n 's/^Version: //p')"
    runuser -u nobody -- /opt/examples/with-mesh.sh "$1" /opt/config/cpu4.yaml /opt/venv/bin/python /package/job.py
}
