# shellcheck shell=dash
# Runs an executable of tests in the guest. One that misses only a count has further tries, as the
# host may have been busy.
run_tests() {
    local executable=$1 try=1 log=/crowded
    shift
    while :; do
        : > $log
        # Where there is no log, a miss is a failure.
        if [ $try -lt "$TRIES" ]; then export "$MISSES=$log"; else unset "$MISSES"; fi
        "$executable" --test-threads=1 --color=never --nocapture "$@" || return 1
        [ -s $log ] || return 0
        echo "These missed a count or a time, and run again:"
        /busybox cat $log
        # shellcheck disable=SC2046 # Each name is one word.
        set -- --include-ignored --exact $(/busybox cut -d ' ' -f 1 $log)
        try=$((try + 1))
    done
}
