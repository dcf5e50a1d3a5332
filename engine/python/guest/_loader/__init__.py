"""A plugin whose Python file is given at run time: the SDK's guest, with the exports of `loader.wit`."""
