from mta.services import Services


async def run(services: Services) -> None:
    pass
