//! Fits glibc's `malloc` to a relay's batches.

/// Keeps the process's memory close to what it uses, and a batch's records close to each other.
pub(super) fn tune() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    {
        use std::ffi::c_int;

        const M_MXFAST: c_int = 1;
        const M_TRIM_THRESHOLD: c_int = -1;
        const M_MMAP_THRESHOLD: c_int = -3;
        unsafe extern "C" {
            safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
        }
        // librdkafka makes several small blocks for each record. Fast bins hand them out again in
        // scattered order, and the cache misses cost a quarter of the relay's CPU.
        mallopt(M_MXFAST, 0);
        // By default glibc stops returning large buffers after the first, and then each thread's
        // heap keeps its own peak. This is above a Kafka record batch, so those are still reused.
        mallopt(M_MMAP_THRESHOLD, 2 << 20);
        mallopt(M_TRIM_THRESHOLD, 4 << 20);
    }
}
