# The Linux wheel, with only Python and pip. Then what an install from source does without libraries.
# Debian: bookworm
install_packages python3-venv
test -z "$(ldconfig -p | grep -E 'libzmq|libopenblas|libmicrohttpd')"
python3 -m venv /opt/venv
export PATH=/opt/venv/bin:$PATH
pip install -q /out/meshcast-*.whl
as_nobody() {
    (cd /tmp && runuser -u nobody -- env HOME=/tmp "$@")
}

# The README's Python actor; then its client, on a free port.
git -C /srv/meshcast.git show HEAD:README.md |
    awk '/^```/ { file = $0 == "```python" ? "/opt/readme" ++count ".py" : ""; next } file { print >file }'
git -C /srv/meshcast.git archive HEAD config/cpu4.yaml examples | tar -x -C /opt
as_nobody python /opt/readme1.py >printed
test "$(sed -n 's/.*  # //p' /opt/readme1.py)" = "$(cat printed)"
sed -i 's|"tcp://127.0.0.1:5570"|__import__("sys").argv[1]|' /opt/readme2.py
as_nobody /opt/examples/with-mesh.sh meshcast /opt/config/cpu4.yaml python /opt/readme2.py >printed
grep -F "# $(cat printed)" /opt/readme2.py

as_nobody /opt/examples/with-mesh.sh meshcast /opt/config/cpu4.yaml python /package/job.py
as_nobody /opt/examples/with-mesh.sh meshcast /opt/examples/python/mesh.yaml python /opt/examples/python/client.py
as_nobody python /package/own_mesh.py --bundled 2>&1 | tee log
test -z "$(grep meshcast: log)" # a warning would say that a hook did not find the renamed libzmq

cd /opt/venv/lib/python3*/site-packages
test "$(grep -c ': package ' meshcast-*.dist-info/licenses/bundled/README)" = "$(find meshcast.libs meshcast/lib -type f | wc -l)"
cd

pip install -q ipykernel
as_nobody python /package/notebook.py

source="git+$url#subdirectory=clients/python"
python3 -m venv /opt/client
MESHCAST_CLIENT_ONLY=1 /opt/client/bin/pip install -q "$source"
/opt/client/bin/python -c 'import meshcast; meshcast.up(1).close()'
test ! -e /opt/client/bin/meshcast

install_packages gcc libc6-dev pkg-config
pip wheel --no-deps "$source" >log 2>&1 && false
grep 'libczmq, in the package libczmq-dev' log
grep 'Python.h, in the package python3-dev' log
grep MESHCAST_CLIENT_ONLY=1 log
