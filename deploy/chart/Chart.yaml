apiVersion: v2
name: tortie
description: Pod networking and network policy, with its state in Calico's format in etcd or the Kubernetes API
type: application
version: 0.1.0
appVersion: 0.1.0
