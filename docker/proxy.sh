#!/bin/sh
# Starts nginx, which cannot read the allowed origins from the environment by itself.
set -eu
echo "${PRECEPTOR_CORS_ORIGINS:-}" | tr -s ', \t' '\n' | tr A-Z a-z | sed 's|/$||; /^$/d' | sort -u \
    | sed 's|.*|"&" $http_origin;|' > /tmp/origins.conf
exec nginx -e stderr -c /etc/preceptor/nginx.conf
