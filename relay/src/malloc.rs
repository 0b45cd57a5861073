//! Fits glibc's `malloc` to a relay's batches.

/// Sets glibc's `malloc` up as the `oncebox` command does. Call it at the start of `main` if you embed a relay.
///
/// It keeps the relay under 100 MB with events of several megabytes, and saves CPU in a drain. The
/// settings hold for the whole process, so a relay never makes them by itself. Without glibc, it does nothing.
pub fn tune_malloc() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: `mallopt` takes only numbers, and holds the allocator's lock while it applies them.
    unsafe {
        use libc::{M_MMAP_THRESHOLD, M_MXFAST, M_TRIM_THRESHOLD, mallopt};

        // librdkafka makes several small blocks for each record. Fast bins hand them out again in
        // scattered order, and the cache misses cost a quarter of the relay's CPU.
        mallopt(M_MXFAST, 0);
        // By default glibc stops returning large buffers after the first, and then each thread's
        // heap keeps its own peak. This is above a Kafka record batch, so those are still reused.
        mallopt(M_MMAP_THRESHOLD, 2 << 20);
        mallopt(M_TRIM_THRESHOLD, 4 << 20);
    }
}
