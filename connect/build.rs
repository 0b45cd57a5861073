//! Mends two files of librdkafka, for which neither it nor rdkafka-sys has a setting. They are compiled
//! again. The linker meets these copies first, and so never takes those in librdkafka's archive.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=fetch_limit.c");
    #[cfg(feature = "kafka")]
    librdkafka::mend();
}

#[cfg(feature = "kafka")]
mod librdkafka {
    use std::{
        env,
        error::Error,
        fs,
        path::{Path, PathBuf},
    };

    /// Where the reader calls `fetch_limit.c`.
    const EDITS: [(&str, &str); 2] = [
        (
            "rd_kafka_q_enq(&msetr->msetr_rkq, rko);",
            "rd_kafka_q_enq(&msetr->msetr_rkq, counted(rko));",
        ),
        (
            "} while (!err && rd_slice_remains(",
            "} while (!err && has_room(msetr->msetr_rktp, msetr->msetr_par_rkq) && rd_slice_remains(",
        ),
    ];

    pub(super) fn mend() {
        // Unset for a librdkafka that is linked dynamically.
        let root = env::var_os("DEP_RDKAFKA_ROOT").map(PathBuf::from);
        let Some(root) = root.filter(|_| env::var_os("CARGO_CFG_UNIX").is_some()) else {
            return;
        };
        // Under the feature `cmake-build`, the sources stay in their crate.
        let cmake = fs::read_to_string(root.join("build/CMakeCache.txt")).unwrap_or_default();
        let home = cmake
            .lines()
            .find_map(|line| line.strip_prefix("CMAKE_HOME_DIRECTORY:INTERNAL="));
        let sources = home.map_or(root.clone(), PathBuf::from).join("src");
        if !sources.join("rdbuf.c").exists() {
            println!(
                "cargo::warning=librdkafka's sources are missing, so a corrupt batch may abort it, and a fetch may unpack to any size"
            );
            return;
        }
        let mut build = cc::Build::new();
        build
            .include(root.join("build/generated/dummy"))
            // As librdkafka is in every profile. Each fetched byte goes through these files.
            .opt_level(2)
            .warnings(false)
            .link_lib_modifier("+whole-archive");
        survive_corruption(build.clone(), &sources);
        if let Err(error) = limit_fetches(build, &sources) {
            println!(
                "cargo::warning=with this librdkafka, a fetch may unpack to any size: {error}"
            );
        }
    }

    /// After a checksum fails, librdkafka 2.16 skips to the wrong place and parses what it finds there.
    /// A length of zero then fails an assertion in `rdbuf.c`, a few lines before the parser would refuse
    /// it. So this copy has no assertions.
    fn survive_corruption(mut build: cc::Build, sources: &Path) {
        build.define("NDEBUG", None);
        build.file(sources.join("rdbuf.c")).compile("oncebox_rdbuf");
    }

    fn limit_fetches(mut build: cc::Build, sources: &Path) -> Result<(), Box<dyn Error>> {
        let mut reader = fs::read_to_string(sources.join("rdkafka_msgset_reader.c"))?;
        for (old, new) in EDITS {
            if !reader.contains(old) {
                return Err(format!("its reader lacks `{old}`").into());
            }
            reader = reader.replace(old, new);
        }
        let out = PathBuf::from(env::var("OUT_DIR")?);
        fs::write(out.join("edited_msgset_reader.c"), reader)?;
        // librdkafka's headers include those of these two libraries.
        let libraries = ["DEP_OPENSSL_INCLUDE", "DEP_Z_INCLUDE"].map(env::var);
        build
            .includes([&out, sources])
            .includes(libraries.iter().flatten().flat_map(|list| list.split(',')))
            .file("fetch_limit.c");
        Ok(build.try_compile("oncebox_fetch_limit")?)
    }
}
