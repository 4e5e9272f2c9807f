"""A public module offers PyTorch's names and backlit's listed own, and none of its helpers."""

import public_api


def test_no_helper_is_exported():
    names = [public for public in public_api.everything() if "." not in public.name]
    meant = {id(public.value) for public in names if public_api.is_meant_for_users(public)}
    assert [f"{p.module}.{p.name}" for p in names if id(p.value) not in meant] == []
