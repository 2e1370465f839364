export const jobs = () => () => null;
