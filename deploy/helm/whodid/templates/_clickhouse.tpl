{{/*
The values of the ClickHouse export, checked and with their defaults, as JSON. It has no keys if the export is off.
Values that an earlier release kept have no `clickhouse`, or only the keys that were set since.
The URL is checked here and not in the schema, whose errors would quote it with its password.
*/}}
{{- define "whodid.clickhouse" -}}
{{- $given := .Values.clickhouse | default dict }}
{{- $export := dict }}
{{- with $given.url }}
{{- /* Any @, since a password may have a / or a ? before it. */}}
{{- if regexMatch "(?i)@|password=|[?&]user(name)?=" . }}
{{- fail "clickhouse.url must hold no credentials; set clickhouse.user, and name a Secret with the password in clickhouse.passwordSecret.name" }}
{{- end }}
{{- /* A pod would not start with another form, and so record nothing. With `database`, the path is a reverse proxy's. */}}
{{- if not (regexMatch `(?i)^https?://([\w.-]+|\[[0-9a-f:.]+\])(:[0-9]+)?(/[\w-]*/?|(/[^?#\s]*)?\?database=[\w-]+)?$` .) }}
{{- fail "clickhouse.url must be that of ClickHouse's HTTP interface, such as https://clickhouse.example:8443/whodid, with no argument but `database`" }}
{{- end }}
{{- if not $.Values.clusterName }}
{{- fail "clickhouse.url needs clusterName, which tells this cluster's records from others' in the database" }}
{{- end }}
{{- if has "--no-store" ($.Values.extraArgs | default list) }}
{{- fail "clickhouse.url needs the store, which the export reads from; take --no-store out of extraArgs" }}
{{- end }}
{{- $files := list }}
{{- with ($given.passwordSecret).name }}
{{- $files = append $files (dict "variable" "WHODID_CLICKHOUSE_PASSWORD_FILE" "path" "password" "secret" . "key" ($given.passwordSecret.key | default "password")) }}
{{- end }}
{{- with ($given.caSecret).name }}
{{- $files = append $files (dict "variable" "WHODID_CLICKHOUSE_CA_FILE" "path" "ca.crt" "secret" . "key" ($given.caSecret.key | default "ca.crt")) }}
{{- end }}
{{- $export = dict "url" . "user" $given.user "interval" $given.interval "files" $files }}
{{- end }}
{{- toJson $export }}
{{- end }}
