#!/usr/bin/env bash
# Compiles a TypeScript program in a project that has the package installed, and runs it against a personal pool.
#   scripts/check-sdk.sh PROJECT
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
project=$(cd "${1:?name a folder whose node_modules has kuntur}" && pwd)
kuntur=$project/node_modules/.bin/kuntur

work=$(mktemp -d "$project/sdk-check.XXXXXX")
unset CONDOR_CONFIG KUNTUR_URL KUNTUR_TOKEN
export KUNTUR_HOME=$work/pool
trap '"$kuntur" down --fast; rm -rf "$work"' EXIT
cd "$work"
cp "$checkout/test/sdk/outside.mts" .

"$checkout/node_modules/.bin/tsc" outside.mts --ignoreConfig --target es2022 --module nodenext --listFiles \
  --strict --exactOptionalPropertyTypes --noUncheckedIndexedAccess --skipLibCheck false >read || { grep -v '^/' read; exit 1; }
if grep -Ev '/typescript/lib/|/kuntur/dist/types/(sdk/|main/sdk-library)|outside\.mts$' read; then
  echo "The SDK's types must not need the files above." >&2
  exit 1
fi

"$kuntur" up
node outside.mjs
