//! Being called from SQL.
//!
//! As with any function in C, the declarations in `sql/install` must give the arguments and the
//! result the types that the Rust side reads and returns.

use std::ffi::{CStr, c_int};

use pgrx::pg_sys::{self, Datum, FunctionCallInfo};

use super::columns::Columns;
use super::report::{self, Report};
use super::value::{Read, Type, Value};
use super::{infallible, text};

/// Exports each function `name` as the C symbol `beehive_name`, to be run by `$serve`.
macro_rules! export {
    ($serve:path: $($name:ident),+ $(,)?) => {$(
        #[allow(unsafe_code)]
        const _: () = {
            use pgrx::pg_sys::{Datum, FunctionCallInfo, Pg_finfo_record};

            #[unsafe(export_name = concat!("beehive_", stringify!($name)))]
            unsafe extern "C-unwind" fn entry(info: FunctionCallInfo) -> Datum {
                // SAFETY: this is the entry point, and the server's call is valid.
                unsafe { $crate::pg::function::enter(info, |call| $serve(call, $name)) }
            }

            #[unsafe(export_name = concat!("pg_finfo_beehive_", stringify!($name)))]
            extern "C" fn convention() -> &'static Pg_finfo_record {
                &Pg_finfo_record { api_version: 1 }
            }
        };
    )+};
}
pub(crate) use export;

/// A call, whose arguments are read from left to right.
pub struct Call {
    info: FunctionCallInfo,
    next: usize,
}

/// # Safety
/// As for [`report::boundary`], and `info` is the server's.
pub unsafe fn enter(
    info: FunctionCallInfo,
    body: impl FnOnce(&mut Call) -> Result<Value<'static>, Report>,
) -> Datum {
    // SAFETY: as the caller promises.
    unsafe {
        report::boundary(|| {
            let mut call = Call { info, next: 0 };
            let result = body(&mut call)?;
            let datum = match call.procedure() {
                Some(_) => Some(as_record(&result)),
                None => result.to_datum(),
            };
            (*info).isnull = datum.is_none();
            Ok(datum.unwrap_or(Datum::from(0)))
        })
    }
}

/// A procedure's one `bigint` result, in the record that `CALL` expects.
fn as_record(result: &Value) -> Datum {
    let mut columns = Columns::of(std::slice::from_ref(result), &[Type::Int8]);
    // SAFETY: the descriptor and the columns both have one bigint.
    unsafe {
        let shape = pg_sys::CreateTemplateTupleDesc(1);
        pg_sys::TupleDescInitEntry(shape, 1, c"token".as_ptr(), pg_sys::INT8OID, -1, 0);
        let tuple = columns.form_tuple(pg_sys::BlessTupleDesc(shape));
        pg_sys::HeapTupleHeaderGetDatum((*tuple).t_data)
    }
}

impl Call {
    fn peek(&self) -> Option<Datum> {
        // SAFETY: the call has `nargs` arguments.
        let arguments = unsafe { (*self.info).args.as_slice((*self.info).nargs as usize) };
        let argument = &arguments[self.next];
        (!argument.isnull).then_some(argument.value)
    }

    /// The next argument. A `Blob` is a `jsonb`.
    pub fn take<T: Read>(&mut self) -> Option<T> {
        let datum = self.peek();
        self.next += 1;
        // SAFETY: the declaration gives the argument this type.
        datum.map(|datum| unsafe { T::read(datum, T::FROM[0]) })
    }

    /// The size of the next argument, a `text` or a `jsonb`, without unpacking it.
    pub fn size_of_next(&self) -> usize {
        // SAFETY: the declaration makes the argument a varlena.
        let size = |datum| unsafe { infallible::toast_raw_datum_size(datum) } - pg_sys::VARHDRSZ;
        self.peek().map_or(0, size)
    }

    /// A column of the row that has fired a trigger, as text. None in any other call.
    pub fn of_trigger_row(&self, column: &CStr) -> Option<String> {
        // SAFETY: the context is null or a node, and its tag says which. A row trigger has a row
        // of its table, and a column that the table lacks gives null.
        unsafe {
            let context = (*self.info).context;
            let data = pgrx::is_a(context, pg_sys::NodeTag::T_TriggerData)
                .then(|| &*context.cast::<pg_sys::TriggerData>())
                .filter(|data| !data.tg_trigtuple.is_null())?;
            let shape = (*data.tg_relation).rd_att;
            let number = pg_sys::SPI_fnumber(shape, column.as_ptr());
            text::from_c(pg_sys::SPI_getvalue(data.tg_trigtuple, shape, number))
        }
    }

    fn procedure(&self) -> Option<&pg_sys::CallContext> {
        // SAFETY: the context is null or a node, and its tag says which.
        unsafe {
            let context = (*self.info).context;
            pgrx::is_a(context, pg_sys::NodeTag::T_CallContext).then(|| &*context.cast())
        }
    }

    /// Whether this is a `CALL` outside any transaction block.
    pub fn may_commit(&self) -> bool {
        self.procedure().is_some_and(|context| !context.atomic)
    }

    /// Makes the call return a set of rows.
    pub fn rows(&mut self) -> Rows {
        // SAFETY: this raises an error unless the caller takes a set, and then fills in its result.
        unsafe {
            pg_sys::InitMaterializedSRF(self.info, 0);
            let result = &*(*self.info).resultinfo.cast::<pg_sys::ReturnSetInfo>();
            let count = (*result.setDesc).natts as c_int;
            let oids = (1..=count).map(|number| pg_sys::SPI_gettypeid(result.setDesc, number));
            Rows {
                store: result.setResult,
                shape: result.setDesc,
                types: oids.map(result_type).collect(),
            }
        }
    }
}

fn result_type(oid: pg_sys::Oid) -> Type {
    use Type::{Inet, Int4, Int8, Interval, Jsonb, Moment, Text};
    let mut types = [Text, Int4, Int8, Moment, Interval, Jsonb, Inet].into_iter();
    (types.find(|kind| kind.is(oid))).expect("a declared result column has a known type")
}

/// A call's result rows, which go to disk past `work_mem`.
pub struct Rows {
    store: *mut pg_sys::Tuplestorestate,
    shape: pg_sys::TupleDesc,
    types: Vec<Type>,
}

impl Rows {
    pub fn push(&self, values: &[Value]) {
        let mut columns = Columns::of(values, &self.types);
        let (datums, nulls) = (columns.datums.as_mut_ptr(), columns.nulls.as_mut_ptr());
        // SAFETY: the columns have been checked against the descriptor, and are copied.
        unsafe { pg_sys::tuplestore_putvalues(self.store, self.shape, datums, nulls) };
    }
}
