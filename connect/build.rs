//! Keeps a corrupt batch from aborting the process.
//!
//! After a checksum fails, librdkafka 2.16 skips to the wrong place and parses what it finds there.
//! A length of zero then fails an assertion in `rdbuf.c`, a few lines before the parser would refuse
//! it. rdkafka-sys has no feature that leaves assertions out, so that one file is compiled again
//! without them. The linker meets this copy first, and so never takes the one in librdkafka's archive.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "kafka")]
    compile_rdbuf();
}

#[cfg(feature = "kafka")]
fn compile_rdbuf() {
    use std::{env, fs, path::PathBuf};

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
    let source = home.map_or(root.clone(), PathBuf::from).join("src/rdbuf.c");
    if !source.exists() {
        println!(
            "cargo::warning=librdkafka's sources are missing, so a corrupt batch may abort it"
        );
        return;
    }
    cc::Build::new()
        .file(source)
        .include(root.join("build/generated/dummy"))
        .define("NDEBUG", None)
        // As librdkafka is in every profile. Each fetched byte goes through this file.
        .opt_level(2)
        .warnings(false)
        .link_lib_modifier("+whole-archive")
        .compile("oncebox_rdbuf");
}
