#!/usr/bin/env bash
# Spark on Kubernetes starts its pods with the argument "driver" or "executor". Any other command runs as given.
set -euo pipefail

# Hadoop's login fails for a UID without a name. nss_wrapper gives it one, and /etc/passwd stays read-only.
if ! id -un >/dev/null 2>&1; then
    HOME=$(mktemp -d)
    echo "pod:x:$(id -u):$(id -g)::$HOME:/bin/bash" >"$HOME/.passwd"
    export HOME NSS_WRAPPER_PASSWD=$HOME/.passwd NSS_WRAPPER_GROUP=/etc/group
    export LD_PRELOAD=libnss_wrapper.so${LD_PRELOAD:+:$LD_PRELOAD}
fi

# Spark puts the job's files in the working directory, and the image's default one is writable by one UID only.
enter_temp_directory() {
    local volumes=${SPARK_LOCAL_DIRS:-${TMPDIR:-/tmp}} directory
    directory=$(mktemp -d "${volumes%%,*}/work-XXXXXX")
    cd "$directory"
}

run_driver() {
    local address=$SPARK_DRIVER_BIND_ADDRESS
    # This pod is the driver, so cluster mode would only ask for another. Its host name is a service's, which cannot be bound.
    exec "$SPARK_HOME/bin/spark-submit" --deploy-mode client \
        --conf "spark.driver.bindAddress=$address" --conf "spark.executorEnv.SPARK_DRIVER_POD_IP=$address" "$@"
}

run_executor() {
    local options=() classpath='' name entry
    # Numbered from 0, and in order, since a later option overrides an earlier one.
    while name=SPARK_JAVA_OPT_${#options[@]} && [ -n "${!name+set}" ]; do
        options+=("${!name}")
    done
    for entry in "${SPARK_CONF_DIR:-}" "${HADOOP_CONF_DIR:-}" "${SPARK_CLASSPATH:-}" "$SPARK_HOME/jars/*" \
        "${SPARK_EXTRA_CLASSPATH:-}" "${SPARK_DIST_CLASSPATH:-}"; do
        [ -z "$entry" ] || classpath+=${classpath:+:}$entry
    done
    if [ -n "${SPARK_EXECUTOR_LIBRARY_PATH:-}" ]; then
        export LD_LIBRARY_PATH=$SPARK_EXECUTOR_LIBRARY_PATH${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    fi
    exec "${JAVA_HOME:+$JAVA_HOME/bin/}java" ${options[@]+"${options[@]}"} "-Xmx$SPARK_EXECUTOR_MEMORY" -cp "$classpath" \
        org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend \
        --app-id "$SPARK_APPLICATION_ID" --driver-url "$SPARK_DRIVER_URL" \
        --executor-id "$SPARK_EXECUTOR_ID" --resourceProfileId "$SPARK_RESOURCE_PROFILE_ID" --cores "$SPARK_EXECUTOR_CORES" \
        --podName "$SPARK_EXECUTOR_POD_NAME" --hostname "$SPARK_EXECUTOR_POD_IP"
}

case ${1:-} in
    driver | executor)
        enter_temp_directory
        "run_$1" "${@:2}"
        ;;
    *) exec "$@" ;;
esac
