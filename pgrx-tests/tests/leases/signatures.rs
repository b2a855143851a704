//! The names of the functions and of their arguments, which clients are written against.

use beehive_tests::{Database, Locks};

/// A function of the contract.
pub struct Signature {
    pub function: &'static str,
    arguments: &'static str,
    returns: &'static str,
}

const fn function(
    function: &'static str,
    arguments: &'static str,
    returns: &'static str,
) -> Signature {
    Signature {
        function,
        arguments,
        returns,
    }
}

#[rustfmt::skip]
pub const SIGNATURES: &[Signature] = &[
    function("try_acquire", "name node lease thread description metadata", "boolean"),
    function("renew", "name node lease thread token", "timestamptz"),
    function("unlock", "name node thread token", "void"),
    function("release", "name node thread token", "boolean"),
    function("release_node", "node", "bigint"),
    function("create", "name", "boolean"),
    function("status", "name", ROWS),
    function("is_held", "name node thread", "boolean"),
    function("token", "name node thread", "bigint"),
    function("heartbeat", "node", "text[]"),
    function("guard", "name node thread token", "void"),
    function("acquire", "name node lease thread description metadata wait if_held shared permits keep_alive", "bigint"),
    function("lock", "name node lease thread description metadata wait if_held shared permits keep_alive", ROWS),
    function("acquire_all", "names node lease wait thread shared description", "boolean"),
    function("acquire_any", "names node max_count lease thread description", ROWS),
    function("request", "name node lease thread description metadata if_held shared permits keep_alive", "void"),
    function("await", "name node wait thread", "bigint"),
    function("watch", "name token wait", ROWS),
    function("job_start", "job node permanent date_format every at time_zone retention lease hold_at_least \
                           retries first_delay retry_delay wait description", "text"),
    function("job_finish", "name node", "boolean"),
    function("describe", "name", "text"),
    function("recall", "name node token reason", "bigint"),
    function("force_unlock", "name node token reason", "bigint"),
];

const ROWS: &str = "record";

impl Signature {
    pub fn arguments(&self) -> impl Iterator<Item = &'static str> {
        self.arguments.split_whitespace()
    }

    pub fn takes(&self, argument: &str) -> bool {
        self.arguments().any(|own| own == argument)
    }

    /// Whether NULL is none of its answers.
    pub fn always_answers(&self) -> bool {
        !["token", "acquire", "lock", "await", "job_start"].contains(&self.function)
    }

    /// A call on the lock `x` that does not wait, with `value` for one argument.
    pub fn call_with(&self, argument: &str, value: &str) -> String {
        let usual = [
            ("name", "'x'"),
            ("job", "'x'"),
            ("names", "'{x}'"),
            ("wait", "'0'"),
        ];
        let arguments: Vec<_> = usual
            .into_iter()
            .filter(|&(own, _)| own != argument && self.takes(own))
            .chain([(argument, value)])
            .map(|(name, value)| format!("{name} => {value}"))
            .collect();
        let verb = match self.function {
            "lock" => "CALL",
            _ => "SELECT * FROM",
        };
        format!("{verb} beehive_{}({})", self.function, arguments.join(", "))
    }
}

#[test]
fn functions_have_the_contracts_arguments_and_results() {
    let mut conn = Database::new().connect();
    for signature in SIGNATURES {
        let arguments: Vec<_> = signature.arguments().collect();
        conn.gives(
            &format!(
                "SELECT proargnames[1:{}], pronargs - pronargdefaults, proisstrict,
                        CASE WHEN proretset THEN 'record'::regtype ELSE prorettype END
                            = '{}'::regtype
                 FROM pg_proc WHERE proname = 'beehive_{}'",
                arguments.len(),
                signature.returns,
                signature.function
            ),
            &format!(
                "{{{}}}|{}|f|t",
                arguments.join(","),
                u8::from(arguments[0] != "node")
            ),
        );
    }
}
