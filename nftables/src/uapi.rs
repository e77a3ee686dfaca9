//! The numbers of nf_tables' messages and attributes, under the kernel's names.

/// The first attribute of every message but a generation's.
pub const TABLE: u16 = 1;
pub const LIST_ITEM: u16 = 1;
pub const OBJECT_COUNTER: u32 = 1;

macro_rules! numbers {
    ($($group:ident { $($name:ident = $number:literal),* })*) => {
        $(pub mod $group { $(pub const $name: u16 = $number;)* })*
    };
}

numbers! {
    message {
        NEWTABLE = 0, GETTABLE = 1, DELTABLE = 2, NEWCHAIN = 3, GETCHAIN = 4, DELCHAIN = 5, NEWRULE = 6, GETRULE = 7, DELRULE = 8, NEWSET = 9, GETSET = 10, DELSET = 11, NEWSETELEM = 12, GETSETELEM = 13, DELSETELEM = 14,
        NEWGEN = 15, NEWOBJ = 18, GETOBJ = 19, DELOBJ = 20
    }
    table { FLAGS = 2 }
    chain { NAME = 3, HOOK = 4, POLICY = 5, TYPE = 7 }
    hook { HOOKNUM = 1, PRIORITY = 2 }
    rule { CHAIN = 2, HANDLE = 3, EXPRESSIONS = 4, POSITION = 6, USERDATA = 7 }
    set {
        NAME = 2, FLAGS = 3, KEY_TYPE = 4, KEY_LEN = 5, DATA_TYPE = 6, DATA_LEN = 7, DESC = 9, ID = 10, USERDATA = 13,
        EXPR = 17
    }
    set_desc { CONCAT = 2 }
    set_field { LEN = 1 }
    elements { SET = 2, ELEMENTS = 3 }
    element { KEY = 1, DATA = 2, FLAGS = 3, EXPR = 7, KEY_END = 10 }
    object { NAME = 2, TYPE = 3, DATA = 4 }
    counter { BYTES = 1, PACKETS = 2 }
    data { VALUE = 1, VERDICT = 2 }
    verdict { CODE = 1, CHAIN = 2 }
    expr { NAME = 1, DATA = 2 }
    immediate { DREG = 1, DATA = 2 }
    bitwise { SREG = 1, DREG = 2, LEN = 3, MASK = 4, XOR = 5 }
    cmp { SREG = 1, OP = 2, DATA = 3 }
    range { SREG = 1, OP = 2, FROM_DATA = 3, TO_DATA = 4 }
    lookup { SET = 1, SREG = 2, DREG = 3, FLAGS = 5 }
    payload { DREG = 1, BASE = 2, OFFSET = 3, LEN = 4 }
    meta { DREG = 1, KEY = 2 }
    ct { DREG = 1, KEY = 2 }
    fib { DREG = 1, RESULT = 2, FLAGS = 3 }
    limit { RATE = 1, UNIT = 2, BURST = 3 }
    log { GROUP = 1, PREFIX = 2 }
    objref { IMM_TYPE = 1, IMM_NAME = 2 }
    extension { NAME = 1, INFO = 3 }
    masq { FLAGS = 1 }
    nat { TYPE = 1, FAMILY = 2, REG_ADDR_MIN = 3, REG_PROTO_MIN = 5 }
}
