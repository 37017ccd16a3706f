//! The two-letter codes of operators, which both names and expressions use.

/// Where an operator stands in an expression.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Prefix,
    Infix,
    /// It has a grammar of its own.
    Other,
}

#[derive(Clone, Copy)]
pub(super) struct Operator {
    /// The name of the function, such as `operator+`.
    pub name: &'static str,
    pub form: Form,
}

impl Operator {
    /// The spelling in an expression, such as `+`.
    pub fn symbol(self) -> &'static str {
        &self.name["operator".len()..]
    }
}

pub(super) fn find(code: [u8; 2]) -> Option<Operator> {
    let (name, form) = match &code {
        b"nw" => ("operator new", Form::Other),
        b"na" => ("operator new[]", Form::Other),
        b"dl" => ("operator delete", Form::Other),
        b"da" => ("operator delete[]", Form::Other),
        b"aw" => ("operator co_await", Form::Other),
        b"cl" => ("operator()", Form::Other),
        b"ix" => ("operator[]", Form::Other),
        b"qu" => ("operator?", Form::Other),
        b"pt" => ("operator->", Form::Other),
        b"pp" => ("operator++", Form::Other),
        b"mm" => ("operator--", Form::Other),
        b"ps" => ("operator+", Form::Prefix),
        b"ng" => ("operator-", Form::Prefix),
        b"ad" => ("operator&", Form::Prefix),
        b"de" => ("operator*", Form::Prefix),
        b"co" => ("operator~", Form::Prefix),
        b"nt" => ("operator!", Form::Prefix),
        b"pl" => ("operator+", Form::Infix),
        b"mi" => ("operator-", Form::Infix),
        b"ml" => ("operator*", Form::Infix),
        b"dv" => ("operator/", Form::Infix),
        b"rm" => ("operator%", Form::Infix),
        b"an" => ("operator&", Form::Infix),
        b"or" => ("operator|", Form::Infix),
        b"eo" => ("operator^", Form::Infix),
        b"aS" => ("operator=", Form::Infix),
        b"pL" => ("operator+=", Form::Infix),
        b"mI" => ("operator-=", Form::Infix),
        b"mL" => ("operator*=", Form::Infix),
        b"dV" => ("operator/=", Form::Infix),
        b"rM" => ("operator%=", Form::Infix),
        b"aN" => ("operator&=", Form::Infix),
        b"oR" => ("operator|=", Form::Infix),
        b"eO" => ("operator^=", Form::Infix),
        b"ls" => ("operator<<", Form::Infix),
        b"rs" => ("operator>>", Form::Infix),
        b"lS" => ("operator<<=", Form::Infix),
        b"rS" => ("operator>>=", Form::Infix),
        b"eq" => ("operator==", Form::Infix),
        b"ne" => ("operator!=", Form::Infix),
        b"lt" => ("operator<", Form::Infix),
        b"gt" => ("operator>", Form::Infix),
        b"le" => ("operator<=", Form::Infix),
        b"ge" => ("operator>=", Form::Infix),
        b"ss" => ("operator<=>", Form::Infix),
        b"aa" => ("operator&&", Form::Infix),
        b"oo" => ("operator||", Form::Infix),
        b"cm" => ("operator,", Form::Infix),
        b"pm" => ("operator->*", Form::Infix),
        b"ds" => ("operator.*", Form::Infix),
        _ => return None,
    };
    Some(Operator { name, form })
}
