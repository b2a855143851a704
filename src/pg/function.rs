//! Being called from SQL.
//!
//! Each argument and result is checked against the function's declaration, so a declaration that
//! does not match the library is an error and never a misread value.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int};
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::rc::Rc;

use pgrx::pg_sys::{self, Datum, FunctionCallInfo, Oid};

use super::columns::{Columns, Datums};
use super::memory::{self, Arena};
use super::report::{self, Report};
use super::scope::Scope;
use super::transaction::MayCommit;
use super::value::{Read, Type, Value};
use super::{catalog, text};

/// Exports each function `name` as the C symbol `beehive_name`. A call of it runs
/// `serve(call, rule, name)`, where `rule` is the expression before the function's list.
macro_rules! export {
    ($serve:path; $($rule:expr => [$($name:ident),+ $(,)?]),+ $(,)?) => {$($(
        #[allow(unsafe_code)]
        const _: () = {
            use pgrx::pg_sys::{Datum, FunctionCallInfo, Pg_finfo_record};

            #[unsafe(export_name = concat!("beehive_", stringify!($name)))]
            unsafe extern "C-unwind" fn entry(info: FunctionCallInfo) -> Datum {
                // SAFETY: this is the entry point, and the server's call is valid.
                unsafe { $crate::pg::function::enter(info, |call| $serve(call, $rule, $name)) }
            }

            #[unsafe(export_name = concat!("pg_finfo_beehive_", stringify!($name)))]
            extern "C" fn convention() -> &'static Pg_finfo_record {
                &Pg_finfo_record { api_version: 1 }
            }
        };
    )+)+};
}
pub(crate) use export;

/// What the catalog says of a function's arguments and result.
struct Declaration {
    /// The [`catalog::generation`] in which it was read.
    generation: u64,
    /// The name and the type of each argument. The name is empty if the argument has none.
    arguments: Vec<(Box<[u8]>, Oid)>,
    result: Oid,
}

thread_local! {
    /// By the function's OID. No command changes a function's types or renames its arguments.
    static DECLARATIONS: RefCell<BTreeMap<u32, Rc<Declaration>>> =
        const { RefCell::new(BTreeMap::new()) };
}

impl Declaration {
    fn of(function: Oid) -> Rc<Self> {
        let known = DECLARATIONS.with_borrow(|all| all.get(&function.to_u32()).cloned());
        match known {
            Some(known) if known.generation == catalog::generation() => known,
            _ => {
                let fresh = Rc::new(Self::look_up(function));
                DECLARATIONS.with_borrow_mut(|all| all.insert(function.to_u32(), fresh.clone()));
                fresh
            }
        }
    }

    #[cold]
    fn look_up(function: Oid) -> Self {
        let generation = catalog::generation();
        let (mut types, mut count) = (null_mut(), 0);
        let (mut all_types, mut names, mut modes) = (null_mut(), null_mut(), null_mut());
        // SAFETY: catalog lookups. `types` has `count` elements. `names` and `modes` are null, or
        // have at least as many, since they include the outputs.
        unsafe {
            let result = pg_sys::get_func_signature(function, &raw mut types, &raw mut count);
            let cache = pg_sys::SysCacheIdentifier::PROCOID as c_int;
            let row = pg_sys::SearchSysCache1(cache, function.into());
            assert!(!row.is_null(), "the function has been dropped");
            pg_sys::get_func_arg_info(row, &raw mut all_types, &raw mut names, &raw mut modes);
            pg_sys::ReleaseSysCache(row);
            // An output among the inputs would give its name to the next input.
            let is_input = |at| modes.is_null() || b"ib".contains(&(*modes.add(at) as u8));
            let are_named = !names.is_null() && (0..count as usize).all(is_input);
            let argument = |at: usize| {
                let name = match are_named {
                    true => CStr::from_ptr(*names.add(at)),
                    false => c"",
                };
                (name.to_bytes().into(), *types.add(at))
            };
            let arguments = Vec::from_iter((0..count as usize).map(argument));
            Self {
                generation,
                arguments,
                result,
            }
        }
    }
}

/// A call, whose arguments are read by name. `'call` is how long they last.
pub struct FunctionCall<'call> {
    info: FunctionCallInfo,
    declaration: &'call Declaration,
    /// A bit for each argument that has not been asked for.
    unread: u64,
}

/// # Safety
/// As for [`report::boundary`], and `info` is the server's.
pub unsafe fn enter(
    info: FunctionCallInfo,
    body: impl FnOnce(&mut FunctionCall) -> Result<Value<'static>, Report>,
) -> Datum {
    // SAFETY: as the caller promises.
    unsafe {
        report::boundary(|| {
            memory::check();
            let declaration = &Declaration::of((*(*info).flinfo).fn_oid);
            let count = declaration.arguments.len();
            if count != (*info).nargs as usize || count >= u64::BITS as usize {
                refuse_declaration(info);
            }
            let mut call = FunctionCall {
                info,
                declaration,
                unread: (1 << count) - 1,
            };
            let result = body(&mut call)?;
            if call.unread != 0 {
                refuse_declaration(info);
            }
            let datum = result_datum(info, declaration.result, &result);
            (*info).isnull = datum.is_none();
            Ok(datum.unwrap_or(Datum::from(0)))
        })
    }
}

/// # Safety
/// `info` is the server's call of a function whose result has the `declared` type.
unsafe fn result_datum(info: FunctionCallInfo, declared: Oid, result: &Value) -> Option<Datum> {
    // SAFETY: as the caller promises. A record's descriptor is checked to have the value's type.
    unsafe {
        if pgrx::is_a((*info).context, pg_sys::NodeTag::T_CallContext) {
            // A procedure returns its INOUT argument in a record.
            let mut shape = null_mut();
            pg_sys::get_call_result_type(info, null_mut(), &raw mut shape);
            let types = result_types(info, shape);
            let arena = &Arena::new();
            let mut columns = fill(info, &types, std::slice::from_ref(result), arena);
            let tuple = columns.row.form_tuple(pg_sys::BlessTupleDesc(shape));
            return Some(pg_sys::HeapTupleHeaderGetDatum((*tuple).t_data));
        }
        let is_declared = match (result, result.kind()) {
            (_, Some(kind)) => kind.is(declared),
            (Value::Void, _) => {
                [pg_sys::VOIDOID, pg_sys::TRIGGEROID].contains(&declared) || is_set(info)
            }
            _ => true,
        };
        if !is_declared {
            refuse_declaration(info);
        }
        result.to_datum()
    }
}

/// Whether the call has been made to return a set of rows.
///
/// # Safety
/// `info` is the server's call.
unsafe fn is_set(info: FunctionCallInfo) -> bool {
    // SAFETY: the result information is null or a node, and its tag says which.
    unsafe {
        let result = (*info).resultinfo;
        pgrx::is_a(result, pg_sys::NodeTag::T_ReturnSetInfo)
            && !(*result.cast::<pg_sys::ReturnSetInfo>())
                .setResult
                .is_null()
    }
}

/// # Safety
/// `info` is the server's call, and `shape` is null or the descriptor of its result.
unsafe fn result_types(info: FunctionCallInfo, shape: pg_sys::TupleDesc) -> Vec<Type> {
    use Type::{Bool, Inet, Int4, Int8, Interval, Jsonb, Text, Timestamp};
    // SAFETY: as the caller promises. The column numbers are within the descriptor.
    unsafe {
        let count = shape.as_ref().map_or(0, |shape| shape.natts);
        let type_of = |number| {
            let oid = pg_sys::SPI_gettypeid(shape, number);
            let mut known = [Text, Int4, Int8, Timestamp, Interval, Jsonb, Inet, Bool].into_iter();
            (known.find(|kind| kind.is(oid))).unwrap_or_else(|| refuse_declaration(info))
        };
        (1..=count).map(type_of).collect()
    }
}

/// # Safety
/// `info` is the server's call.
unsafe fn fill<'a>(
    info: FunctionCallInfo,
    types: &'a [Type],
    values: &[Value],
    arena: &'a Arena,
) -> Columns<'a> {
    let fits = |(value, kind): (&Value, &Type)| value.kind().is_none_or(|own| own == *kind);
    if values.len() != types.len() || !values.iter().zip(types).all(fits) {
        // SAFETY: as the caller promises.
        unsafe { refuse_declaration(info) };
    }
    let row = Datums::nulls(types);
    let mut columns = Columns { row, arena };
    columns.set_all(values);
    columns
}

/// # Safety
/// `info` is the server's call.
#[cold]
unsafe fn refuse_declaration(info: FunctionCallInfo) -> ! {
    // SAFETY: as the caller promises. It returns a new C string.
    let name = unsafe { text::from_new_c(pg_sys::format_procedure((*(*info).flinfo).fn_oid)) };
    let name = name.unwrap_or_default();
    catalog::mismatch(format!(
        "the declaration of {name} does not match the installed library"
    ))
    .raise()
}

impl<'call> FunctionCall<'call> {
    /// The argument of this name, which must be declared with a type that a `T` is read from. None
    /// for NULL.
    pub fn argument<T: Read>(&mut self, name: &str) -> Option<Argument<'call, T>> {
        let (datum, kind) = self.find(name, T::FROM)?;
        Some(Argument(datum, kind, PhantomData))
    }

    /// A `text[]` argument, unpacked but not copied, unless it would have more than `most_bytes`.
    pub fn texts(
        &mut self,
        name: &str,
        most_bytes: usize,
    ) -> Option<Result<Texts<'call>, TooLong>> {
        let (datum, _) = self.find(name, &[Type::Texts])?;
        // SAFETY: an array is a varlena. An unpacked copy is in the call's memory.
        Some(unsafe {
            match unpacked_size(datum) <= most_bytes {
                true => Ok(Texts(
                    pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).cast(),
                    PhantomData,
                )),
                false => Err(TooLong),
            }
        })
    }

    fn find(&mut self, name: &str, expected: &[Type]) -> Option<(Datum, Type)> {
        let declared = &self.declaration.arguments;
        let position = declared.iter().position(|(it, _)| **it == *name.as_bytes());
        let kind = position.and_then(|at| expected.iter().find(|kind| kind.is(declared[at].1)));
        // SAFETY: this is the server's call, which has as many arguments as are declared.
        unsafe {
            let (Some(position), Some(kind)) = (position, kind) else {
                refuse_declaration(self.info)
            };
            self.unread &= !(1 << position);
            let argument = (*self.info).args.as_slice(declared.len())[position];
            (!argument.isnull).then_some((argument.value, *kind))
        }
    }

    pub fn name_of_first_argument(&self) -> Option<&'call str> {
        str::from_utf8(&self.declaration.arguments.first()?.0).ok()
    }

    /// None unless this is a `CALL` outside any transaction block.
    pub fn may_commit(&self) -> Option<MayCommit> {
        // SAFETY: the context is null or a node, and is read as what its tag says.
        let is_atomic = unsafe {
            let context = (*self.info).context;
            !pgrx::is_a(context, pg_sys::NodeTag::T_CallContext)
                || (*context.cast::<pg_sys::CallContext>()).atomic
        };
        (!is_atomic).then(|| MayCommit(Scope::current()))
    }

    /// Makes the call return a set of rows.
    pub fn rows(&mut self) -> Rows {
        // SAFETY: this raises an error unless the caller takes a set, and then fills in its result.
        unsafe {
            pg_sys::InitMaterializedSRF(self.info, pg_sys::MAT_SRF_USE_EXPECTED_DESC);
            let result = &*(*self.info).resultinfo.cast::<pg_sys::ReturnSetInfo>();
            Rows {
                info: self.info,
                store: result.setResult,
                shape: result.setDesc,
                types: result_types(self.info, result.setDesc),
                scope: Scope::current(),
            }
        }
    }
}

/// An argument that is not NULL, has a type that a `T` is read from, and has not been copied yet.
pub struct Argument<'call, T>(Datum, Type, PhantomData<(&'call (), T)>);

impl<T: Read> Argument<'_, T> {
    /// How many bytes a `text` or a `jsonb` has once it is unpacked.
    pub fn size(&self) -> usize {
        assert!(matches!(self.1, Type::Text | Type::Jsonb));
        // SAFETY: those types are varlenas.
        unsafe { unpacked_size(self.0) }
    }

    pub fn copy(self) -> T {
        // SAFETY: the argument has been checked to have this type.
        unsafe { T::read(self.0, self.1) }
    }
}

/// # Safety
/// `datum` is a varlena.
unsafe fn unpacked_size(datum: Datum) -> usize {
    // SAFETY: as the caller promises.
    unsafe { pg_sys::toast_raw_datum_size(datum) - pg_sys::VARHDRSZ }
}

/// A call's result rows, which go to disk past `work_mem`.
pub struct Rows {
    info: FunctionCallInfo,
    store: *mut pg_sys::Tuplestorestate,
    shape: pg_sys::TupleDesc,
    types: Vec<Type>,
    scope: Scope,
}

impl Rows {
    pub fn push(&self, values: &[Value]) {
        self.scope.assert_current();
        let arena = &Arena::new();
        // SAFETY: the call has not returned. The columns are checked against its descriptor, and
        // are copied.
        unsafe {
            let mut row = fill(self.info, &self.types, values, arena).row;
            let (datums, nulls) = (row.datums.as_mut_ptr(), row.nulls.as_mut_ptr());
            pg_sys::tuplestore_putvalues(self.store, self.shape, datums, nulls);
        }
    }
}

/// A `text[]` argument, whose elements are not copied until they are asked for.
pub struct Texts<'call>(*mut pg_sys::ArrayType, PhantomData<&'call ()>);

/// A [`Texts`], or an element of one, that has more bytes than were allowed.
pub struct TooLong;

impl Texts<'_> {
    pub fn count(&self) -> usize {
        // SAFETY: the dimensions follow the header.
        unsafe { pg_sys::ArrayGetNItems((*self.0).ndim, self.0.add(1).cast()) as usize }
    }

    pub fn elements(
        &self,
        most_bytes: usize,
    ) -> impl Iterator<Item = Result<Option<Rc<str>>, TooLong>> {
        let (mut datums, mut nulls, mut count): (_, _, c_int) = (null_mut(), null_mut(), 0);
        // SAFETY: an array of text, which this takes apart into `count` datums and flags in the
        // call's memory. An array's elements are never compressed.
        unsafe {
            let (kind, align) = (pg_sys::TEXTOID, pg_sys::TYPALIGN_INT as c_char);
            let outputs = (&raw mut datums, &raw mut nulls, &raw mut count);
            pg_sys::deconstruct_array(
                self.0, kind, -1, false, align, outputs.0, outputs.1, outputs.2,
            );
            (0..count as usize).map(move |at| {
                memory::check();
                let element = (!*nulls.add(at)).then(|| *datums.add(at));
                match element {
                    Some(it) if pgrx::varsize_any_exhdr(it.cast_mut_ptr()) > most_bytes => {
                        Err(TooLong)
                    }
                    _ => Ok(element.map(|text| Rc::read(text, Type::Text))),
                }
            })
        }
    }
}
