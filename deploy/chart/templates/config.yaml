# Read when a pod starts.
apiVersion: v1
kind: ConfigMap
{{ include "tortie.metadata" (list . "tortie-settings") }}
data:
  {{- include "tortie.settings" . | nindent 2 }}
  {{- if .Values.agent.enabled }}
  {{- include "tortie.agentSettings" . | nindent 2 }}
  {{- end }}
---
# Followed by the sidecar as it changes. A pod takes the second if it has the agent, so that no node demands one too early.
apiVersion: v1
kind: ConfigMap
{{ include "tortie.metadata" (list . "tortie-template") }}
data:
  conflist: |
    {{- include "tortie.conflist" (list . false) | nindent 4 }}
  conflist-with-agent: |
    {{- include "tortie.conflist" (list . true) | nindent 4 }}
