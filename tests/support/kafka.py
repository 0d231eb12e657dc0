"""A real Kafka broker: one KRaft node on the loopback address, from Maven's jars."""

import contextlib

from tests.support.services.process import cached, free_port, program, run, serving

VERSION = "3.9.1"

_POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>unischema</groupId><artifactId>test-broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{VERSION}</version>
    </dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
  </dependencies>
</project>"""

_SETTINGS = """process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{controller}
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}
advertised.listeners=PLAINTEXT://127.0.0.1:{port}
controller.listener.names=CONTROLLER
log.dirs={data}
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
log.cleaner.enable=false
"""


def _fetch(folder):
    folder.mkdir()
    (folder / "pom.xml").write_text(_POM)
    maven = program("mvn", "Install Maven.")
    run(maven, "-B", "-q", "dependency:copy-dependencies", "-DoutputDirectory=jars", cwd=folder)


@contextlib.contextmanager
def broker(folder):
    """Run a broker that keeps its files in `folder`, and give its `host:port`."""
    jars = cached(f"kafka-{VERSION}", _fetch) / "jars"
    java = [program("java", "Install Java 17."), "-Xmx400m", "-XX:TieredStopAtLevel=1", "-cp", f"{jars}/*"]
    port, settings, log = free_port(), folder / "server.properties", folder / "broker.log"
    controller = next(other for other in iter(free_port, None) if other != port)
    settings.write_text(_SETTINGS.format(port=port, controller=controller, data=folder / "data"))
    run(*java, "kafka.tools.StorageTool", "format", "-t", "dW5pc2NoZW1hLXRlc3RzMA", "-c", settings)
    with serving([*java, "kafka.Kafka", settings], log, lambda: "Kafka Server started" in log.read_text()):
        yield f"127.0.0.1:{port}"
