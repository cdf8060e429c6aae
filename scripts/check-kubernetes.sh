#!/usr/bin/env bash
# Has a real API server, on loopback and with no nodes, judge deploy/kubernetes. Needs etcd, kube-apiserver and kubectl.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
servers=()
trap 'kill -KILL "${servers[@]}" 2>/dev/null; wait 2>/dev/null; rm -rf "$scratch"' EXIT

free_port() { node -e 'const s = net.createServer().listen(0, "127.0.0.1", () => (console.log(`${s.address().port}`), s.close()))'; }
port=$(free_port)
token=$(openssl rand -hex 16)
echo "$token,checker,1,system:masters" >"$scratch/tokens"
openssl genrsa -out "$scratch/key" 2>/dev/null

(cd "$scratch" && exec etcd --unsafe-no-fsync --listen-peer-urls unix://peer:0 \
  --listen-client-urls unix://client:0 --advertise-client-urls unix://client:0) >"$scratch/etcd.log" 2>&1 &
servers+=($!)
kube-apiserver --etcd-servers "unix://$scratch/client:0" --cert-dir "$scratch" --token-auth-file "$scratch/tokens" \
  --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none --secure-port "$port" \
  --service-account-key-file "$scratch/key" --service-account-signing-key-file "$scratch/key" \
  --service-account-issuer check --service-cluster-ip-range 10.0.0.0/24 >"$scratch/api.log" 2>&1 &
servers+=($!)

kube() {
  KUBECONFIG=/dev/null kubectl --server "https://127.0.0.1:$port" --token "$token" --cache-dir "$scratch/cache" \
    --certificate-authority "$scratch/apiserver.crt" "$@"
}
until kube get --raw /readyz >/dev/null 2>&1; do
  if ((SECONDS > 180)) || ! kill -0 "${servers[@]}"; then tail "$scratch"/*.log && exit 1; fi
  sleep 1
done

kube version
kube create namespace kuntur
kube label namespace kuntur pod-security.kubernetes.io/warn=baseline
kube apply --dry-run=server --validate=strict --warnings-as-errors --kustomize deploy/kubernetes
