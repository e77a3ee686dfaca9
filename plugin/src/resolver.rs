/// Keeps the resolver to `/etc/hosts` and DNS. A static binary would otherwise load the host's NSS modules, which
/// may be built for another C library.
#[allow(unsafe_code)]
pub fn resolve_names_without_plugins() {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const libc::c_char, services: *const libc::c_char) -> libc::c_int;
        }
        // SAFETY: both arguments are C strings that live for ever, and no other thread exists yet.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}
