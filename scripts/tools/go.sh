# shellcheck shell=bash
# Go, to build cnitool and the reference plugins.

GO_SUM=$(by_arch 9e9b755d63b36acf30c12a9a3fc379243714c1c6d3dd72861da637f336ebb35b \
  b00b694903d126c588c378e72d3545549935d3982635ba3f7a964c9fa23fe3b9)
provide go 'at_least 1.25 go version' \
  'from_conda go-nocgo=1.25 go' \
  "from_release https://go.dev/dl/go1.25.5.linux-$ARCH.tar.gz $GO_SUM go/bin go"
