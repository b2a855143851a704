//! Changing one of the server's variables for a while.

/// Puts a variable's earlier value back when it is dropped, also by an error.
pub(super) struct Override<T: Copy> {
    variable: *mut T,
    before: T,
}

impl<T: Copy> Override<T> {
    /// # Safety
    /// `variable` is a static one of this backend's, which may have this value until the drop.
    pub unsafe fn new(variable: *mut T, value: T) -> Self {
        // SAFETY: as the caller promises.
        let before = unsafe { variable.replace(value) };
        Self { variable, before }
    }
}

impl<T: Copy> Drop for Override<T> {
    fn drop(&mut self) {
        // SAFETY: the variable is static, and has had this value before.
        unsafe { self.variable.write(self.before) };
    }
}
