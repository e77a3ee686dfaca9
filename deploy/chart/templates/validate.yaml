{{- /* Helm renders the files in reverse order, so this speaks before another trips over a missing value. */}}
{{- if not .Values.agent }}
{{- fail "the values are those of an older chart; upgrade with --reset-then-reuse-values in place of --reuse-values" }}
{{- end }}
