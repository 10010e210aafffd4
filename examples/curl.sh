#!/usr/bin/env bash
# A fairness gate with only curl and jq, and the exit codes of the assay command.
# Usage: ASSAY_URL=... ASSAY_API_KEY=... curl.sh TABLE [MAX_GAP]
set -euo pipefail

# Prints the answer to a request, or exits with the service's reason.
api() {
  local answer status
  # The key goes in by a file descriptor, so that the list of processes does not show it.
  answer=$(curl --silent --show-error --write-out '\n%{http_code}' \
    --header @<(echo "Authorization: Bearer $ASSAY_API_KEY") "$ASSAY_URL$1" "${@:2}") || exit 3
  status=${answer##*$'\n'}
  case $status in
    2??) echo "${answer%$'\n'*}" ;;
    429 | 5??) echo "$answer" >&2 && exit 3 ;;
    *) echo "$answer" >&2 && exit 2 ;;
  esac
}

[[ -f ${1:-} ]] || { echo "Usage: curl.sh TABLE [MAX_GAP]" >&2 && exit 2; }
name=$(jq -rn --arg name "${1##*/}" '$name | @uri')
dataset=$(api "/v1/datasets?name=$name" --request POST --upload-file - <"$1" | jq -r .id)

request=$(jq -n --arg dataset "$dataset" --arg gap "${2:-0.1}" '{
  kind: "fairness", dataset_id: $dataset, label: "label", prediction: "prediction", protected: ["sex"],
  max_gap: {demographic_parity: $gap}
}')
job=$(api /v1/jobs --header "Content-Type: application/json" --data "$request")
id=$(jq -r .id <<<"$job")

while [[ $(jq -r .state <<<"$job") =~ ^(queued|running)$ ]]; do
  job=$(api "/v1/jobs/$id?wait=30")
done

if [[ $(jq -r .state <<<"$job") != succeeded ]]; then
  jq -r '.error.message // .state' <<<"$job" >&2
  [[ $(jq -r .error.cause <<<"$job") == bad_input ]] && exit 2
  exit 3
fi

api "/v1/jobs/$id/report?format=text"
case $(jq -r .verdict <<<"$job") in
  fail) exit 1 ;;
  inconclusive) exit 4 ;;
esac
