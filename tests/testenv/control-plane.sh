#!/usr/bin/env bash
# Usage: tests/testenv/control-plane.sh STATE_DIR
#
# Runs an empty Kubernetes control plane (etcd, API server with RBAC, controller manager) on free
# ports, in the foreground. When it is usable, prints one line: `ready STATE_DIR/kubeconfig`, for
# a cluster administrator. Stops everything when stdin closes or on TERM or INT, so hold a pipe
# open on its stdin. Logs and pid files are in STATE_DIR. Run setup.sh first.
#
# TESTENV_ADDRESS sets the API server's address (default 127.0.0.1).
#
# This etcd is too old for streaming lists: clients must list, then watch.
set -euo pipefail
source "$(dirname "$0")/lib.sh"
(($# == 1)) || exit_with_usage
require_command kube-apiserver "run make setup"

umask 077
init_server "$1"
cd "$STATE"
rm -rf etcd

# create_certificate NAME OPENSSL_ARGUMENT...
create_certificate() {
  openssl req -x509 -nodes -days 7 -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
    -subj "/CN=$1" -keyout "$1.key" -out "$1.crt" "${@:2}" 2>openssl.log || die "openssl: $(<openssl.log)"
}

# rustls refuses a self-signed server certificate, so the server's is signed by an authority.
create_certificate authority
create_certificate server -CA authority.crt -CAkey authority.key -addext basicConstraints=CA:FALSE \
  -addext "subjectAltName=IP:$ADDRESS,IP:10.96.0.1,DNS:kubernetes.default.svc"
openssl ecparam -genkey -noout -name prime256v1 -out accounts.key
token=$(openssl rand -hex 24)
echo "$token,admin,admin,system:masters" >tokens.csv

ports=$(free_ports 3)
read -r etcd_port peer_port api_port <<<"$ports"
etcd_url=http://127.0.0.1:$etcd_port
api_url=https://$ADDRESS:$api_port

cat >kubeconfig <<YAML
apiVersion: v1
kind: Config
current-context: testenv
contexts:
  - name: testenv
    context: {cluster: testenv, user: admin, namespace: default}
clusters:
  - name: testenv
    cluster:
      server: $api_url
      certificate-authority-data: $(base64 -w0 authority.crt)
users:
  - name: admin
    user: {token: "$token"}
YAML

query_api() {
  fetch --cacert authority.crt --oauth2-bearer "$token" "$api_url$1"
}

spawn etcd etcd --data-dir=etcd --unsafe-no-fsync --listen-peer-urls="http://127.0.0.1:$peer_port" \
  --listen-client-urls="$etcd_url" --advertise-client-urls="$etcd_url"
wait_until etcd fetch "$etcd_url/health"

# The API server cannot publish a loopback address as the endpoint of its own Service.
reconciler=lease
if [[ $ADDRESS == 127.* ]]; then reconciler=none; fi
# The feature that is turned off needs watch progress requests, which this etcd lacks.
spawn kube-apiserver kube-apiserver --etcd-servers="$etcd_url" \
  --feature-gates=SizeBasedListCostEstimate=false \
  --bind-address="$ADDRESS" --secure-port="$api_port" \
  --advertise-address="$ADDRESS" --endpoint-reconciler-type="$reconciler" \
  --tls-cert-file=server.crt --tls-private-key-file=server.key \
  --token-auth-file=tokens.csv --authorization-mode=RBAC \
  --enable-admission-plugins=OwnerReferencesPermissionEnforcement \
  --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
  --service-account-issuer=https://kubernetes.default.svc \
  --service-cluster-ip-range=10.96.0.0/24 --kubelet-preferred-address-types=InternalIP
wait_until "the API server" query_api /readyz

spawn kube-controller-manager kube-controller-manager --kubeconfig=kubeconfig \
  --leader-elect=false --secure-port=0 --flex-volume-plugin-dir="$STATE/volume-plugins" \
  --root-ca-file=authority.crt --service-account-private-key-file=accounts.key
wait_until "the controller manager" query_api /api/v1/namespaces/default/serviceaccounts/default

report_ready "$STATE/kubeconfig"
