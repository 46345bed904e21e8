#!/bin/sh
# Print running, success or failed for a job id. Without it, a job that the scheduler kills
# would be waited for forever.
state=$(squeue --noheader --states=all --format=%T --jobs="${1%%;*}" 2>/dev/null)
[ -n "$state" ] || state=$(timeout 20 sacct --noheader --allocations --format=State%20 --jobs="${1%%;*}")
case $(echo "$state" | awk 'NR == 1 { print $1 }') in
COMPLETED) echo success ;;
BOOT_FAIL | CANCELLED | DEADLINE | FAILED | NODE_FAIL | OUT_OF_MEMORY | PREEMPTED | TIMEOUT) echo failed ;;
*) echo running ;;
esac
