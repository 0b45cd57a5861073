//! Keeps the process's memory close to what it uses.

/// Makes glibc return large buffers to the system when they are freed.
///
/// By default it stops doing so after the first, and then each thread's heap keeps its own peak.
pub(super) fn release_large_buffers() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    {
        use std::ffi::c_int;

        const M_TRIM_THRESHOLD: c_int = -1;
        const M_MMAP_THRESHOLD: c_int = -3;
        unsafe extern "C" {
            safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
        }
        // Above a Kafka record batch, so that ordinary traffic still reuses its buffers.
        mallopt(M_MMAP_THRESHOLD, 2 << 20);
        mallopt(M_TRIM_THRESHOLD, 4 << 20);
    }
}
