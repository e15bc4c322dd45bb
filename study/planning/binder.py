"""Binds the names and parameters in a study file to code, and names the key at fault in each error."""

import inspect
import json
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import criteria
from criteria import extras, registry
from criteria.base import ParameterError
from search_spaces import schema
from search_spaces.document import Document, Key
from search_spaces.grids import rounded
from search_spaces.validation import check
from study import plugins, redaction
from study.core import secret_arguments
from study.core.errors import InputError
from study.core.specification import Component, Plugin
from study.planning.code.given import plugin_of
from study.planning.code.seen import SeenFiles
from study.planning.identity import BoundComponent
from study.plugins import opened, syntax
from study.plugins.revisions import Revisions
from study.store.store import Store

Locate = Callable[[str | None], Key]  # from a parameter's name, or None for the component's own name, to its key
log = logging.getLogger(__name__)


class Binder:
    def __init__(self, document: Document, store: Store | None = None, seen: SeenFiles | None = None) -> None:
        self._seen = seen or SeenFiles()
        self._document, self._revisions = document, Revisions(store)
        self._plugins: dict[str, Plugin] = {}
        self._criteria: dict[str, BoundComponent] = {}
        self._warned: set[str] = set()
        self._secrets: dict[str, Any] = {}  # the true arguments, by how they are shown

    def criterion(self, name: str, written: dict[str, Any], at: Key) -> BoundComponent:
        known = json.dumps([name, written])
        if known not in self._criteria:
            self._criteria[known] = self._criterion(name, written, lambda key: (*at, key) if key else at)
        return self._criteria[known]

    def section(self, section: schema.Section, locate: Locate, supplied: tuple[str, ...] = ()) -> BoundComponent:
        """A model or an optimizer. `supplied` are the arguments that the engine gives it, not the file."""
        written = section.model_dump()
        name = written.pop("name")
        if isinstance(section, schema.Plugged):
            function = self.load(name, locate(None))
            return self.bind(name, function, rounded(written), locate, supplied)[0]
        changed = section.model_dump(exclude_defaults=True, exclude={"name"})
        return BoundComponent(Component(name, _without_switches(written, changed)), changed)

    def loss(self, section: schema.Section, locate: Locate) -> BoundComponent:
        """A user's loss is given the outputs and the labels first, under whatever names it has for them."""
        if not isinstance(section, schema.Plugged):
            return self.section(section, locate)
        function = self.load(section.name, locate(None))
        declared = inspect.signature(function).parameters.values() if inspect.isfunction(function) else ()
        leading = [each.name for each in declared if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
        if len(leading) < 2:
            form = "as in def loss(outputs, labels), that returns one loss for each example"
            raise self._document.error(locate(None), f"{section.name} must be a Python function, {form}")
        return self.section(section, locate, supplied=tuple(leading[:2]))

    def function(
        self, reference: str, written: dict[str, Any], locate: Locate, supplied: tuple[str, ...] = ()
    ) -> BoundComponent:
        """A user's function, whose arguments come from the file, except for those that are `supplied`."""
        return self.bind(reference, self.load(reference, locate(None)), rounded(written), locate, supplied)[0]

    def corruption(self, reference: str, written: dict[str, Any], locate: Locate) -> BoundComponent:
        """It is given the inputs first, under whatever name it has for them."""
        function = self.load(reference, locate(None))
        declared = inspect.signature(function).parameters.values() if inspect.isfunction(function) else ()
        leading = [each.name for each in declared if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
        if not leading:
            form = "as in def fog(inputs), that returns the changed inputs"
            raise self._document.error(locate(None), f"{reference} must be a Python function, {form}")
        return self.function(reference, written, locate, supplied=(leading[0],))

    def metric(
        self, reference: str, written: dict[str, Any], inputs: tuple[str, ...], locate: Locate
    ) -> BoundComponent:
        """A user's metric, whose `extras` are the `inputs` that it names."""
        function = self.load(reference, locate(None))
        declared = {} if inspect.isclass(function) else self._arguments(reference, locate(None))
        named = {name: declared[name].default is declared[name].empty for name in inputs if name in declared}
        if not named:
            form = f"that names some of {', '.join(inputs[:4])} as its arguments, as in def top2(outputs, labels)"
            raise self._document.error(locate(None), f"{reference} must be a Python function {form}")
        return replace(self.bind(reference, function, rounded(written), locate, tuple(named))[0], extras=named)

    def takes(self, reference: str, argument: str, key: Key) -> bool:
        """Whether a user's function has an argument of this name, or takes any."""
        declared = self._arguments(reference, key)
        return argument in declared or any(each.kind is each.VAR_KEYWORD for each in declared.values())

    def refuse_clashes(self, reference: str, ours: Iterable[str], locate: Locate) -> None:
        """`ours` are keys that stand beside a user's function, and that the study applies itself."""
        for name in (each for each in ours if self.takes(reference, each, locate(None))):
            if (wanted := syntax.takes_keyword(self.load(reference, locate(None)), name)) is not False:
                problem = "has an argument of that name" if wanted else "may take it too, as it passes its **kwargs on"
                own = f"If the key is its own, rename it in both places, as in own_{name}"
                other = "rename the argument" if wanted else "name the function's arguments, and remove **kwargs"
                raise self._document.error(
                    locate(name),
                    f"{name} is a key of the study, and {reference} {problem}. {own}. If the study is to apply the "
                    f"key, {other}",
                )

    def optimizer(self, section: schema.Section, locate: Locate) -> BoundComponent:
        """Any class gets the weights first. The study applies its own keys, such as the schedule, around it."""
        if not isinstance(section, schema.Plugged):
            return self.section(section, locate)
        written = section.model_dump()
        keys = {name: written.pop(name) for name in schema.Stepping.model_fields if name in written}
        self.refuse_clashes(section.name, keys, locate)
        ours = check(self._document, schema.Stepping, keys, lambda at: locate(str(at[0]) if at else None))
        first = tuple(self._arguments(section.name, locate(None)))[:1]
        bound, changed = self.section(schema.Plugged(**written), locate, first), ours.model_dump(exclude_defaults=True)
        component = Component(section.name, bound.component.parameters | changed)
        return replace(bound, component=component, changed=bound.changed | changed)

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            log.warning("%s", text)

    def _arguments(self, reference: str, key: Key) -> Mapping[str, inspect.Parameter]:
        try:
            return inspect.signature(self.load(reference, key)).parameters
        except (TypeError, ValueError):  # it is no function, which binding it reports
            return {}

    def _criterion(self, name: str, written: dict[str, Any], locate: Locate) -> BoundComponent:
        is_own = schema.is_reference(name)
        if is_own:
            cls = self.load(name, locate("criterion"))
            if not (isinstance(cls, type) and issubclass(cls, criteria.Criterion)):
                raise self._document.error(locate("criterion"), f"{name} must be a subclass of criteria.Criterion")
        else:
            try:
                name = registry.canonical(name)
            except ValueError as error:
                cure = "A method with a label of its own names its criterion, as in {criterion: cvar}"
                raise self._document.error(locate(None), f"{error}. {cure}") from None
            cls = criteria.lookup(name)
        supplied = self._of_the_data(name, cls, written if is_own else {}, locate)
        bound, arguments = self.bind(name, cls, written, locate, tuple(supplied))
        bound = replace(bound, extras=extras.named_by(cls) | supplied)
        if not is_own:
            bound = replace(bound, component=Component(name, _without_switches(bound.component.parameters, written)))
        if is_own and supplied:  # it cannot be built without the data, so the trial step checks its parameters
            return bound
        try:
            built = cls(**arguments)
        except ParameterError as error:
            raise self._document.error(locate(error.parameter), str(error)) from None
        except Exception as error:
            raise self._document.error(locate(None), plugins.explain(error, bound.plugins.values())) from None
        return replace(
            bound, is_mean=built.is_mean and not is_own, computes_cross_entropy=built._computes_cross_entropy
        )

    def _of_the_data(self, name: str, cls: type, written: dict[str, Any], locate: Locate) -> dict[str, bool]:
        """What the engine gives a criterion's constructor, and whether each is required."""
        supplied = {}
        for key, parameter in inspect.signature(cls).parameters.items():
            if key in extras.OF_THE_DATA and key not in written:
                if parameter.default is not None and parameter.default is not parameter.empty:
                    value = json.dumps(parameter.default, default=repr)
                    raise self._document.error(
                        locate("criterion"),
                        f"{name} has a default for {key}, which the data would give it. Choose one:\n"
                        f"  {key}=None    in its constructor, to get the data's\n"
                        f"  {key}: {value}    beside it in the study file, to keep that value",
                    )
                supplied[key] = parameter.default is parameter.empty
        return supplied

    def bind(
        self, name: str, function: Any, written: dict[str, Any], locate: Locate, supplied: tuple[str, ...] = ()
    ) -> tuple[BoundComponent, dict[str, Any]]:
        """The component, and the arguments to call it with."""
        try:
            declared = inspect.signature(function).parameters
        except (TypeError, ValueError):
            raise self._document.error(locate(None), f"{name} must be a Python function or class") from None
        if clash := next((key for key in supplied if key in written), None):
            raise self._document.error(locate(clash), f"{clash} is not for the file to give: remove it")
        if plugin := self._plugins.get(name):
            try:  # the text of a stored study has *** for each secret
                written = plugins.with_secrets(plugin, written)
            except InputError as error:
                raise self._document.error(locate(None), str(error)) from None
        references = {key: value for key, value in written.items() if self._is_code(value, declared.get(key))}
        functions = {key: self.load(reference, locate(key)) for key, reference in references.items()}
        try:
            arguments = registry.resolve(_without(function, supplied), written | functions)
        except ParameterError as error:
            raise self._document.error(locate(error.parameter), str(error)) from None
        # A default that JSON cannot hold, such as a function, is not stored. The code supplies it again.
        parameters = {key: value for key, value in (arguments | references).items() if _is_plain(value)}
        # Nor is a secret one.
        shown = secret_arguments.hidden(parameters)
        parameters = {key: value for key, value in parameters.items() if key in written or shown[key] == value}
        component = Component(name, parameters)
        hashed = self._revisions.as_hashed(component)
        changed = {key: hashed[key] for key in written if not _is_default(parameters[key], declared.get(key))}
        used = {key: self._plugins[key] for key in (name, *references.values()) if key in self._plugins}
        if plugin:
            self._seen.note_arguments(plugin, parameters, self._document.folder.resolve())
            self._keep_secrets(plugin, component, written, locate)
        return BoundComponent(component, changed, used), arguments

    def _keep_secrets(self, plugin: Plugin, component: Component, written: dict[str, Any], locate: Locate) -> None:
        true = secret_arguments.values(component.parameters)
        earlier = self._secrets.setdefault(json.dumps([component.name, component.parameters]), true)
        for key in (key for key in true if true[key] != earlier[key]):
            cure = "give it one value, or if it is a hyperparameter, rename the argument"
            raise self._document.error(
                locate(key), f"a secret is never stored, so settings cannot differ in it alone: {cure}"
            )
        for arguments in (component.parameters, {key: component.parameters[key] for key in written}):
            secret_arguments.keep_in_memory(plugin.attribute, plugin.revision, arguments)

    def _refuse_secret_in_source(self, plugin: Plugin) -> None:
        for file, source in plugin.code.files.items() if plugin.code else ():
            if (line := redaction.line_with_secret(source)) and not self._revisions.has_source(source):
                raise InputError(
                    f"{file}, line {line}, holds a password or a key, and a plugin's source is stored with the study "
                    'and in MLflow. Read it inside the function that needs it, as in os.environ["API_KEY"]'
                )

    def _is_code(self, value: Any, parameter: inspect.Parameter | None) -> bool:
        return schema.is_reference(value) and (value in self._document.given or _names_function(value, parameter))

    def load(self, reference: str, key: Key) -> Any:
        try:
            if reference not in self._plugins:
                opened.watch()
                plugin = plugin_of(reference, self._document, key, self._warn)
                self._refuse_secret_in_source(plugin)
                is_data = any("dataset" in str(part).split(".") for part in key)
                plugin = self._seen.attached(plugin, self._revisions.seen_before(plugin), is_data)
                self._plugins[reference] = self._revisions.kept(reference, plugin)
            return plugins.load(self._plugins[reference])
        except InputError as error:
            raise self._document.error(key, str(error)) from None


def _without_switches(parameters: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in parameters.items() if key not in schema.SWITCHES or key in given}


def _names_function(value: Any, parameter: inspect.Parameter | None) -> bool:
    if ".py:" in value or parameter is None:
        return ".py:" in value
    # Other text with a colon in it is a reference only where the parameter is known to take a function.
    return "Callable" in str(parameter.annotation) or inspect.isroutine(parameter.default)


def _without(function: Any, supplied: tuple[str, ...]) -> Any:
    """A stand-in for `function` whose signature lacks the supplied arguments."""
    if not supplied:
        return function
    signature = inspect.signature(function)
    target = function.__init__ if inspect.isclass(function) else getattr(function, "func", function)  # of a partial

    def stand_in() -> None: ...

    kept = [parameter for parameter in signature.parameters.values() if parameter.name not in supplied]
    vars(stand_in)["__signature__"] = signature.replace(parameters=kept)
    stand_in.__module__ = getattr(target, "__module__", __name__)
    return stand_in


def _is_default(value: Any, parameter: inspect.Parameter | None) -> bool:
    return parameter is not None and _is_plain(parameter.default) and rounded(parameter.default) == value


def _is_plain(value: Any) -> bool:
    """Whether JSON gives the value back as it is."""
    try:
        return bool(json.loads(json.dumps(value, allow_nan=False)) == value)
    except (TypeError, ValueError):
        return False
