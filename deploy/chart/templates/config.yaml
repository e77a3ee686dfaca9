# Read when a pod starts.
apiVersion: v1
kind: ConfigMap
{{ include "tortie.metadata" (list . "tortie-settings") }}
data:
  {{- include "tortie.settings" . | nindent 2 }}
---
# Followed by the sidecar as it changes.
apiVersion: v1
kind: ConfigMap
{{ include "tortie.metadata" (list . "tortie-template") }}
data:
  conflist: |
    {{- include "tortie.conflist" . | nindent 4 }}
