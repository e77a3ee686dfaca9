# shellcheck shell=bash
# The etcd that the benchmark runs. On one before 3.4.31 or 3.5.13, kube-apiserver answers no list from its cache.

# Its module has replace directives, which `go install` refuses.
from_etcd_module() {
  local dir=$TOOLS/etcd-module module=go.etcd.io/etcd/server/v3
  use go && rm -rf "$dir" && mkdir "$dir" && cd "$dir" && go mod init etcd && go get "$module@v3.6.4" &&
    CGO_ENABLED=0 go build -mod=mod -trimpath -o "$TOOLS/bin/etcd-recent" "$module"
}

provide etcd-recent 'at_least 3.5.13 etcd-recent --version' from_etcd_module
