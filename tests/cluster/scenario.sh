# shellcheck shell=bash
# Shared by the scenarios. Each is the first process of a node of its own, and run.sh gives it the
# image archives as its arguments.
export TESTENV_ADDRESS=10.88.0.1
source "$(dirname "$0")/../testenv/e2e.sh"
source "$(dirname "$0")/node.sh"

# start_test_node IMAGE_ARCHIVE...
start_test_node() {
  isolate_node
  start_testenv 2.3
  start_node "$@"
  echo "ok: the node is ready"
}

# install_chart HELM_ARGUMENT...
install_chart() {
  kubectl create namespace tidemark >/dev/null
  kubectl label namespace tidemark pod-security.kubernetes.io/enforce=restricted >/dev/null
  helm install tidemark "$ROOT/deploy/helm/tidemark" --namespace tidemark --wait --timeout 2m \
    --set image.tag=test,image.pullPolicy=Never "$@" >/dev/null
  kubectl --namespace tidemark wait deployment/tidemark --for 'jsonpath={.status.readyReplicas}=2' >/dev/null
  echo "ok: two pods are ready under the restricted Pod Security Standard"
}

get_pod_logs() {
  kubectl --namespace tidemark logs --selector app.kubernetes.io/name=tidemark --tail -1
}

# Prints the name of the pod that holds the Lease.
get_leader() {
  local holder
  holder=$(kubectl --namespace tidemark get lease/tidemark --output 'jsonpath={.spec.holderIdentity}')
  echo "${holder%_*}"
}
