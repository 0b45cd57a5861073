//! Passes optional flags and fields to a builder.

/// Every type has it.
pub trait IfSome: Sized {
    /// Calls the setter `set` if there is a value.
    fn if_some<T>(self, value: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl<Builder> IfSome for Builder {}
