# The .deb and the client's wheel, with no checkout, and at first nothing but what the .deb depends on.
# Debian: bookworm
install_packages /out/meshcast_*.deb
opened=$(git -C /srv/meshcast.git grep -h -o -P 'dlopen\("\K[^"]+' HEAD -- '*.c' ':!tests')
for library in $opened; do
    ldconfig -p | grep -F "$library"
done
meshcast call --local 2 worker.whoami
run_job meshcast /out/client/meshcast-*.whl
cmp /opt/venv/lib/*/site-packages/meshcast-*/licenses/LICENSE /usr/share/common-licenses/Apache-2.0

cd /usr/share/doc/meshcast
test -s copyright
diff <(git -C /srv/meshcast.git ls-tree -r --name-only HEAD config docs examples | sort) \
    <(find config docs examples -type f | sort)
runuser -u nobody -- examples/with-mesh.sh meshcast config/cpu4.yaml /opt/venv/bin/python examples/client.py
cd

install_packages man-db bash-completion zsh fish
man --warnings meshcast >page 2>warnings
grep -e '--listen ENDPOINT' page
diff /dev/null warnings
for shell in bash zsh fish; do
    python3 /package/press_tab.py $shell 'meshcast selft' selftest
    python3 /package/press_tab.py $shell 'meshcast up --lis' --listen
done

install_packages cmake gcc libc6-dev pkg-config libczmq-dev
for example in c-client embed plugins/gain; do
    cmake -S /usr/share/doc/meshcast/examples/$example -B $example
    cmake --build $example
done
embed/embed
/opt/examples/with-mesh.sh meshcast /opt/config/cpu4.yaml c-client/c_client

dpkg --purge meshcast
test -z "$(find /usr -iname '*meshcast*')"
