"""Puts placeholders in an agent's variables, files and keyring items, and follows the host's."""

from collections.abc import Mapping, Sequence

from flar.adapters.home.copies import LoginFile, PrivateCopy
from flar.adapters.parsing import formats
from flar.domain import documents, homefiles, masking
from flar.domain.agent import Profile
from flar.domain.credentials import Credential
from flar.domain.documents import Document
from flar.domain.environment import Variable
from flar.domain.masking import ENVIRONMENT, Place, Source
from flar.domain.plan import Secret
from flar.domain.policy import Settings

_KEYRING = "keyring"


class Masks:
    def __init__(
        self,
        profile: Profile,
        policy: Settings,
        key: bytes,
        environ: Mapping[str, str],
        copies: Sequence[PrivateCopy],
        secrets: Sequence[Secret],
        servers: Sequence[Source],
    ) -> None:
        """`environ` lacks the keys that this agent is not to have."""
        self._profile, self._policy, self._key = profile, policy, key
        self._environ, self._copies, self._secrets = dict(environ), copies, secrets
        self._items = [self._item(number, secret) for number, secret in enumerate(secrets)]
        self._servers = servers
        self.masking = self._mask()
        self._given = self.masking.credentials
        for copy in copies:
            copy.masks, copy.mask_kept = self, self.kept

    def update(self) -> None:
        """After a login file has changed on the host."""
        self.masking = self._mask()

    def take_new(self) -> list[Credential]:
        given, self._given = self._given, self.masking.credentials
        return [each for each in self._given if each not in given]

    def document(self, copy: PrivateCopy) -> Document:
        """The very object that the host's file has, if nothing in it changes."""
        return self.masking.applied(copy.name, copy.on_host.document)

    def text(self, copy: PrivateCopy) -> bytes:
        """Of a file of variables, only the lines that the profile knows."""
        text, label = copy.on_host.text, copy.name
        if not self._is_variables(copy) or self._policy.login == "copy":
            return text
        known, lines = (*self._profile.variables, *copy.rules.only), []
        for name, (_, line) in homefiles.assignments(text).items():
            if placeholder := self.masking.edits.get(place := Place(label, (name,))):
                lines.append(f"{name}={placeholder}\n")
            elif place in self.masking.places or any(documents.matches(name, p) for p in known):
                lines.append(f"{line}\n")
        return "".join(lines).encode(errors="surrogateescape")

    def kept(self, content: bytes) -> bytes:
        return self.masking.without_real_values(content)

    def variables(self, passed: Sequence[Variable]) -> list[Variable]:
        """A variable that a setting names is safe to add, as a placeholder."""
        why = {each.name: each.why for each in passed}
        edits = (
            (str(p.keys[0]), new) for p, new in self.masking.edits.items() if p.label == ENVIRONMENT
        )
        named = f"named in {self._profile.name}'s settings"
        return [*passed, *(Variable(name, new, why.get(name, named)) for name, new in edits)]

    def secrets(self) -> tuple[Secret, ...]:
        masked = []
        for secret, source in zip(self._secrets, self._items, strict=True):
            document = self.masking.applied(source.label, source.document)
            if source.name != _KEYRING:
                secret = secret._replace(value=formats.dump(document, "json"))
            elif document is not source.document:
                secret = secret._replace(value=document["value"].encode())
            masked.append(secret)
        return tuple(masked)

    def real_secrets(self) -> list[str]:
        """The logins that go in as they are. `exposure` finds what else looks like a secret."""
        names, places = list(self.masking.real), {place.label for place in self.masking.places}
        names += [source.label for source in self._items if source.label not in places]
        for copy in self._copies:
            is_unknown = copy.on_host.raw is None or not self._profile.credentials
            is_login = isinstance(copy, LoginFile) and copy.given is not None
            if is_login and is_unknown and copy.name not in places:
                names.append(f"the file {copy.name}")
        return names

    def _mask(self) -> masking.Masking:
        sources = [
            Source(ENVIRONMENT, self._environ, environment="*"),
            *self._items,
            *self._servers,
        ]
        for copy in (each for each in self._copies if each.on_host.raw is not None):
            file, table = copy.on_host, copy.rules.environment
            if self._is_variables(copy):
                sources.append(Source(copy.name, _variables_in(file.text), environment="*"))
            else:
                source = Source(copy.name, file.document, copy.called, table, file.path)
                sources.append(source._replace(keyed_by=copy.rules.keyed_by))
        policy = self._policy
        return masking.mask(self._profile, sources, policy.login, policy.network, self._key)

    def _is_variables(self, copy: PrivateCopy) -> bool:
        return copy.name.endswith(".env") and bool(self._profile.credentials)

    def _item(self, number: int, secret: Secret) -> Source:
        """An item that holds JSON stands for the file of the login that is refreshed."""
        label, rotation = f"keyring item {number + 1}", self._profile.login.rotation
        file = next((c for c in self._copies if rotation and c.rules.path == rotation.file), None)
        if file and (login := formats.parse_untrusted(secret.value, "json")):
            login = documents.pick(login, file.rules.only) if file.rules.only else login
            return Source(label, login, file.name, path=file.on_host.path, item=secret.attributes)
        return Source(label, {"value": secret.value.decode(errors="surrogateescape")}, _KEYRING)


def _variables_in(text: bytes) -> Document:
    return {name: value for name, (value, _) in homefiles.assignments(text).items()}
