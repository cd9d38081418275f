import inspect


def call_text(name, value):
    """`name(a, b=1)`, without annotations, whose text depends on the versions of Python and NumPy."""
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return name
    signature = inspect.signature(value)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    return name + str(signature.replace(parameters=parameters, return_annotation=signature.empty))
