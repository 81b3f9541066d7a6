// Type 2 with crossed effects of season and site on the start. Equal records are merged, and each
// pattern's scores are reduced to their sums, as phenomolt does.
#include <TMB.hpp>

template <class Type>
Type objective_function<Type>::operator()() {
  // Old and new records: season, site, whether new, day and count.
  DATA_IVECTOR(season);
  DATA_IVECTOR(site);
  DATA_IVECTOR(is_new);
  DATA_VECTOR(day);
  DATA_VECTOR(count);
  // Scores: the count, the means of day and score, and their centred sums of products.
  DATA_IVECTOR(scored_season);
  DATA_IVECTOR(scored_site);
  DATA_MATRIX(sums);
  PARAMETER(start);
  PARAMETER(duration);
  PARAMETER(log_sd);
  PARAMETER_VECTOR(log_group_sd);
  PARAMETER_VECTOR(by_season);
  PARAMETER_VECTOR(by_site);

  Type sd = exp(log_sd), total = 0;
  total += dnorm(by_season, Type(0), exp(log_group_sd(0)), true).sum();
  total += dnorm(by_site, Type(0), exp(log_group_sd(1)), true).sum();
  for (int i = 0; i < day.size(); i++) {
    Type elapsed = day(i) - start - by_season(season(i)) - by_site(site(i));
    total += count(i) * log(pnorm((is_new(i) ? elapsed - duration : -elapsed) / sd));
  }
  for (int i = 0; i < sums.rows(); i++) {
    Type mean = start + by_season(scored_season(i)) + by_site(scored_site(i));
    Type early = sums(i, 1) - duration * sums(i, 2) - mean;
    Type squares = sums(i, 0) * early * early + sums(i, 3) - 2 * duration * sums(i, 4) +
                   duration * duration * sums(i, 5);
    total += sums(i, 0) * (log(duration / sd) - log(2 * M_PI) / 2) - squares / (2 * sd * sd);
  }
  return -total;
}
