//! Joining libdat2's registry, once for each of its entries that a program opens.

use std::ffi::{CStr, c_char, c_void};
use std::mem::transmute;

use nonic_os::sync::Mutex;

use super::abi::*;
use super::failure::{Failure, Outcome};
use super::table;
use crate::entry::{Errno, given};

/// An entry of the registry. It is never freed, because freed handles still point to its table.
pub struct Provider {
    table: dat_provider,
    pub name: &'static CStr,
    pub info: dat_provider_info,
    /// Which device it stands for.
    pub parameters: String,
}

// SAFETY: the table's pointers are to functions and to `name`, none of which ever changes.
unsafe impl Sync for Provider {}

/// The latest to be registered is last. A forked child keeps them, as it keeps the registry.
static PROVIDERS: Mutex<Vec<&'static Provider>> = Mutex::new(Vec::new());

export!(
    fn dat_provider_init(info: Option<&dat_provider_info>, parameters: *const c_char) -> Void<()> {
        // SAFETY: the registry passes null or a string.
        let parameters = (!parameters.is_null()).then(|| unsafe { CStr::from_ptr(parameters) });
        let provider = Provider::enrol(given(info)?, &parameters.unwrap_or_default().to_string_lossy())?;
        provider.tell_registry(c"dat_registry_add_provider")
    }

    fn dat_provider_fini(info: Option<&dat_provider_info>) -> Void<()> {
        let info = given(info)?;
        let provider = given(PROVIDERS.lock().iter().copied().rfind(|known| known.is_for(info)))?;
        provider.tell_registry(c"dat_registry_remove_provider")
    }
);

impl Provider {
    pub fn find(name: &CStr, is_thread_safe: bool) -> Outcome<&'static Self> {
        let is_it = |known: &&Self| known.name == name && (known.info.is_thread_safe != 0) == is_thread_safe;
        let found = PROVIDERS.lock().iter().copied().rfind(is_it);
        found.ok_or(Failure::new(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED))
    }

    pub fn table(&self) -> &dat_provider {
        &self.table
    }

    fn enrol(info: &dat_provider_info, parameters: &str) -> Result<&'static Self, Errno> {
        let mut providers = PROVIDERS.lock();
        let known = providers.iter().position(|known| known.is_for(info) && known.parameters == parameters);
        let provider = match known {
            Some(place) => providers.remove(place),
            None => {
                let name: &CStr = Box::leak(given(name_in(info))?);
                let table = table::new(name, info.is_thread_safe != 0);
                Box::leak(Box::new(Self { table, name, info: *info, parameters: parameters.into() }))
            }
        };
        providers.push(provider);
        Ok(provider)
    }

    fn is_for(&self, info: &dat_provider_info) -> bool {
        let key = |of: &dat_provider_info| (of.dapl_version_major, of.dapl_version_minor, of.is_thread_safe);
        key(&self.info) == key(info) && name_in(info).as_deref() == Some(self.name)
    }

    fn tell_registry(&'static self, function: &CStr) -> Result<(), Errno> {
        type Change = unsafe extern "C" fn(&dat_provider, &dat_provider_info) -> u32;
        // SAFETY: both of the functions that this is asked for have that signature.
        let code = unsafe {
            given(transmute::<*mut c_void, Option<Change>>(libdat_function(function)))?(
                &self.table,
                &self.info,
            )
        };
        if code == DAT_SUCCESS { Ok(()) } else { Err(Errno::INVAL) }
    }
}

fn name_in(info: &dat_provider_info) -> Option<Box<CStr>> {
    CStr::from_bytes_until_nul(&info.ia_name.map(|letter| letter.to_ne_bytes()[0])).ok().map(Box::from)
}

/// The number that the registry gave the consumer in place of an adapter's handle.
pub fn consumers_handle(adapter: Handle) -> Option<Handle> {
    type Translate = unsafe extern "C" fn(Handle, &mut Handle) -> u32;
    let mut issued = NULL_HANDLE;
    // SAFETY: the function has that signature. It translates in either direction.
    let code = unsafe {
        transmute::<*mut c_void, Option<Translate>>(libdat_function(c"dats_get_ia_handle"))?(
            adapter,
            &mut issued,
        )
    };
    (code == DAT_SUCCESS).then_some(issued)
}

/// Linking to libdat2 would keep this library from loading in programs that lack it.
fn libdat_function(name: &CStr) -> *mut c_void {
    // SAFETY: the names are strings, and nothing is loaded. Whoever loaded libdat2 keeps it loaded.
    unsafe {
        // A program may have loaded it privately, or have it linked in.
        let library = libc::dlopen(c"libdat2.so.2".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if library.is_null() {
            return libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        }
        let function = libc::dlsym(library, name.as_ptr());
        libc::dlclose(library);
        function
    }
}
