#!/bin/sh
# Asks a question and prints its outcome, as JSON both ways. Needs kcat and jq, and answers_format = "json".
#   examples/shell/ask.sh CONVERSATION TEXT [AGENT]
set -eu
kafka=${TURNLOG_KAFKA:-127.0.0.1:19092}
prefix=${TURNLOG_PREFIX:-turnlog}
id=$(od -An -N12 -tx1 /dev/urandom | tr -d ' \n')
since=$((($(date +%s) - 60) * 1000))

jq -cn --arg conversation_id "$1" --arg text "$2" --arg agent "${3:-search}" --arg event_id "$id" \
    '{type: "question", $conversation_id, $text, $agent, $event_id}' |
    kcat -P -b "$kafka" -t "$prefix.inbox" -k "$1"

deadline=$(($(date +%s) + 120))
while [ "$(date +%s)" -lt "$deadline" ]; do
    # kcat reads only committed records unless told otherwise.
    kcat -C -q -e -b "$kafka" -t "$prefix.answers" -o "s@$since" | grep -F "$id" && exit
    sleep 0.2
done
echo "No outcome came. Is answers_format json, and is the question in $prefix.rejected?" >&2
exit 1
