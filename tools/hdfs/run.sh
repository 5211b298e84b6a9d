#!/usr/bin/env bash
# Runs a real HDFS for tests, until standard input ends. TestHdfs.java lists its commands.
#
#   run.sh DIRECTORY ADDRESS simple|kerberos
#   run.sh --install      only fetches and compiles it, for a caller that will have no network
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/../../scripts/env.sh"
# shellcheck source=scripts/install.sh
source "$ROOT/scripts/install.sh"

readonly HERE=$ROOT/tools/hdfs
JARS=$WARMSET_CACHE/hdfs-jars-$(digest "$HERE/pom.xml")
CLASSES=$WARMSET_CACHE/hdfs-classes-$(digest "$HERE"/{pom.xml,*.java})

fetch_jars() {
  log "fetching Hadoop"
  mvn --batch-mode --quiet --strict-checksums --file "$HERE/pom.xml" -DoutputDirectory="$JARS" \
    org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies
}

install_debian hdfs
once "$JARS" fetch_jars
once "$CLASSES" javac -J-XX:TieredStopAtLevel=1 -proc:none -cp "$JARS/*" -d "$CLASSES" "$HERE"/*.java
[[ $1 != --install ]] || exit 0

mkdir -p "$1/tmp"
cd "$1"
LC_ALL=C.UTF-8 exec java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xms256m -Xmx1g \
  --add-opens java.base/java.lang=ALL-UNNAMED \
  -Djava.io.tmpdir="$PWD/tmp" -Djava.net.preferIPv4Stack=true \
  -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -cp "$CLASSES:$JARS/*" TestHdfs "$2" "$3" 2>hdfs.log
