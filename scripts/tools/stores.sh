# shellcheck shell=bash
# The servers behind the etcd and Kubernetes datastores.

ETCD_SUM=$(by_arch adddda4b06718e68671ffabff2f8cee48488ba61ad82900e639d108f2148501c \
  95bf6918623a097c0385b96f139d90248614485e781ec9bee4768dbb6c79c53f)
ETCD_NAME=etcd-v3.5.21-linux-$ARCH
provide etcd 'at_least 3.4 etcd --version && at_least 3.4 etcdctl version' \
  'from_deb etcd-server etcd && from_deb etcd-client etcdctl' \
  'from_conda etcd=3.4.16 etcd etcdctl' \
  "from_release https://github.com/etcd-io/etcd/releases/download/v3.5.21/$ETCD_NAME.tar.gz $ETCD_SUM $ETCD_NAME etcd etcdctl"

# The Kubernetes project's own bundle of an API server for tests.
ENVTEST_URL=https://github.com/kubernetes-sigs/controller-tools/releases/download/envtest-v1.34.1/envtest-v1.34.1-linux-$ARCH.tar.gz
ENVTEST_SUM=$(by_arch \
  c5e7c237ae18a8c65d0df1214b864ecd19aa9ff4f1383dbd477c202546d778c0f74efe15750ec38f57d8de26ba17cd62f404446cdd3c975399a5d4589de35cdd \
  bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903)
provide kube-apiserver 'at_least 1.33 kube-apiserver --version' \
  'from_conda kubernetes-server=1.34.3 kube-apiserver' \
  "from_release $ENVTEST_URL $ENVTEST_SUM controller-tools/envtest kube-apiserver"
provide kubectl 'at_least 1.33 kubectl version --client' \
  'from_conda kubernetes-client=1.34.3 kubectl' \
  "from_release $ENVTEST_URL $ENVTEST_SUM controller-tools/envtest kubectl"
