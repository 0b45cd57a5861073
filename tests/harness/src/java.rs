//! Jars from Maven, and the JVMs that run them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::installed::{find, variable};
use crate::run;

/// The version of Apache Kafka that the harness starts.
pub const KAFKA_VERSION: &str = "4.4.0";

/// Kafka asks for the 1.7 API, which would not find a 2.0 logger.
const LOGGING: [&str; 2] = [
    "org.slf4j:slf4j-api:2.0.20",
    "org.slf4j:slf4j-simple:2.0.20",
];

/// What a JVM is tuned for.
#[derive(Clone, Copy, Debug, Default)]
pub enum Jvm {
    /// The least CPU and memory to get started: for tests.
    #[default]
    Frugal,
    /// The optimising compiler, the default collector and a 2 GB heap: for measurements.
    FullSpeed,
}

impl Jvm {
    fn flags(self) -> &'static [&'static str] {
        match self {
            Self::Frugal => &["-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"],
            // On a small machine the JVM would pick the serial collector by itself.
            Self::FullSpeed => &["-Xms2g", "-Xmx2g", "-XX:+UseG1GC"],
        }
    }
}

/// A folder of jars, resolved once and then kept in the user's cache folder.
#[derive(Clone, Debug)]
pub struct Jars {
    folder: PathBuf,
    /// The folders of the sources that were compiled against them.
    classes: Vec<PathBuf>,
}

/// The version of the brokers that the harness starts.
pub(crate) fn broker_version() -> String {
    std::env::var("ONCEBOX_TEST_KAFKA_VERSION").unwrap_or(KAFKA_VERSION.to_owned())
}

impl Jars {
    /// The Kafka broker and its Java client.
    pub async fn kafka() -> Result<Self> {
        Self::resolve(&[&format!("org.apache.kafka:kafka_2.13:{KAFKA_VERSION}")]).await
    }

    /// The broker that the harness starts.
    pub(crate) async fn broker() -> Result<Self> {
        let version = broker_version();
        Self::resolve(&[&format!("org.apache.kafka:kafka_2.13:{version}")]).await
    }

    /// These `group:artifact:version` coordinates, what they need at run time, and a logger.
    pub async fn resolve(coordinates: &[&str]) -> Result<Self> {
        let mut dependencies = String::new();
        for coordinate in LOGGING.iter().chain(coordinates) {
            let [group, artifact, version] = coordinate.split(':').collect::<Vec<_>>()[..] else {
                bail!("{coordinate:?} is not group:artifact:version");
            };
            dependencies += &format!(
                "<dependency><groupId>{group}</groupId><artifactId>{artifact}</artifactId>\
                 <version>{version}</version></dependency>\n"
            );
        }
        Self::from_pom(&format!(
            "<project><modelVersion>4.0.0</modelVersion>\n\
             <groupId>oncebox</groupId><artifactId>jars</artifactId><version>1</version>\n\
             <dependencies>\n{dependencies}</dependencies></project>\n"
        ))
        .await
    }

    /// The run-time dependencies of the `pom.xml` with this text.
    pub async fn from_pom(pom: &str) -> Result<Self> {
        let folder = cached("jars", pom, |folder| async move {
            fs::write(folder.join("pom.xml"), pom)?;
            let maven = find("mvn", &[]).context(
                "Maven is not installed: run `apt install maven` or `brew install maven`",
            )?;
            let mut maven = Command::new(maven);
            maven.current_dir(folder);
            maven.args(["--quiet", "--batch-mode", "dependency:copy-dependencies"]);
            run(maven.args(["-DoutputDirectory=lib", "-DincludeScope=runtime"])).await
        });
        let folder = folder.await?.join("lib");
        Ok(Self {
            folder,
            classes: Vec::new(),
        })
    }

    /// The folder that holds the jars. It is shared, so leave it as it is.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The jars as an entry of a Java class path.
    pub fn class_path(&self) -> String {
        let classes = self
            .classes
            .iter()
            .map(|folder| format!("{}:", folder.display()));
        format!("{}{}/*", classes.collect::<String>(), self.folder.display())
    }

    /// `java` on these jars, logging warnings only. Add the main class and its arguments.
    pub fn java(&self, jvm: Jvm) -> Result<Command> {
        java(jvm, &self.class_path())
    }

    /// Compiles a one-file program against these jars, with warnings as errors, and returns the
    /// command that runs it. Its main class is named like the file and is in no package.
    pub async fn program(&self, source: impl AsRef<Path>) -> Result<Command> {
        let source = source.as_ref();
        let mut command = self.with_source(source).await?.java(Jvm::Frugal)?;
        command.arg(source.file_stem().context("the source has no file name")?);
        Ok(command)
    }

    /// These jars, and the classes in one file of source.
    pub async fn with_source(&self, source: &Path) -> Result<Self> {
        let text = fs::read_to_string(source).with_context(|| source.display().to_string())?;
        let inputs = text + &self.class_path();
        let classes = cached("classes", &inputs, |folder| async move {
            let mut javac = Command::new(jdk_program("javac")?);
            javac.args(Jvm::Frugal.flags().iter().map(|flag| format!("-J{flag}")));
            // The two lints left out report on the jars, not on the program.
            javac.args(["-Xlint:all,-path,-classfile", "-Werror", "-proc:none"]);
            javac.args(["--release", "17", "-cp", &self.class_path()]);
            run(javac.arg("-d").arg(folder).arg(source)).await
        });
        let mut jars = self.clone();
        jars.classes.push(classes.await?);
        Ok(jars)
    }
}

fn java(jvm: Jvm, class_path: &str) -> Result<Command> {
    let mut command = Command::new(jdk_program("java")?);
    // A killed JVM would leave its performance counters in the temporary folder.
    command.args(jvm.flags()).arg("-XX:-UsePerfData");
    command.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
    command.arg("-Dorg.slf4j.simpleLogger.showDateTime=true");
    command.args(["-cp", class_path]);
    Ok(command)
}

pub(crate) fn jdk_program(name: &str) -> Result<PathBuf> {
    let home = variable("JAVA_HOME").map(|home| Path::new(&home).join("bin"));
    find(name, home.as_slice()).context(
        "Java 17 or later is not installed: run `apt install default-jdk-headless maven` \
         or `brew install maven`",
    )
}

/// The cache folder for these inputs, filled by `fill` unless an earlier run completed it.
async fn cached<F>(kind: &str, inputs: &str, fill: impl FnOnce(PathBuf) -> F) -> Result<PathBuf>
where
    F: Future<Output = Result<String>>,
{
    let home = std::env::home_dir().map(|home| home.join(".cache"));
    let root = variable("XDG_CACHE_HOME").map(PathBuf::from).or(home);
    let root = root.context("set HOME or XDG_CACHE_HOME")?.join("oncebox");
    let digest = openssl::sha::sha256(inputs.as_bytes());
    let digest = u64::from_be_bytes(digest[..8].try_into()?);
    let folder = root.join(format!("{kind}-{digest:016x}"));
    let complete = folder.join("complete");
    if complete.exists() {
        return Ok(folder);
    }

    // One lock for all entries, since Maven's own repository is not safe for parallel downloads.
    fs::create_dir_all(&root).with_context(|| format!("cannot create {}", root.display()))?;
    let lock = File::create(root.join("lock"))?;
    let _lock = tokio::task::spawn_blocking(|| lock.lock().map(|()| lock)).await??;
    if !complete.exists() {
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir(&folder)?;
        fill(folder.clone()).await?;
        fs::write(complete, "")?;
    }
    Ok(folder)
}
